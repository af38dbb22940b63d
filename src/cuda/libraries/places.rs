//! The names of NVIDIA's libraries, and the folders in which they may be.

use std::path::{Path, PathBuf};

use mxide_sys::library::{loaded_files, name};

use super::Kind;

/// macOS has no CUDA, so any name does for it.
fn named(on_linux: &str, on_windows: &str) -> String {
    name(on_linux, on_linux, on_windows).into()
}

/// A library's file, as built for a major version of CUDA.
pub fn file(kind: Kind, cuda: i32) -> String {
    match kind {
        Kind::Driver => named("libcuda.so.1", "nvcuda.dll"),
        Kind::Nvrtc => named(&format!("libnvrtc.so.{cuda}"), &format!("nvrtc64_{cuda}0_0.dll")),
        Kind::Cublas => named(&format!("libcublas.so.{cuda}"), &format!("cublas64_{cuda}.dll")),
        Kind::Cudnn => named("libcudnn.so.9", "cudnn64_9.dll"),
        Kind::Nccl => named("libnccl.so.2", "nccl.dll"),
    }
}

pub fn cublas_lt(cuda: i32) -> String {
    named(&format!("libcublasLt.so.{cuda}"), &format!("cublasLt64_{cuda}.dll"))
}

pub fn nvrtc_builtins([major, minor]: [i32; 2]) -> String {
    named(&format!("libnvrtc-builtins.so.{major}.{minor}"), &format!("nvrtc-builtins64_{major}{minor}.dll"))
}

/// Those of the libraries that this process has loaded, as Python has NumPy's, and that of an active environment.
fn package_directories() -> Vec<PathBuf> {
    let holds_packages = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    let mut directories: Vec<PathBuf> =
        loaded_files().iter().filter_map(|file| file.ancestors().find(holds_packages)).map(Into::into).collect();
    for prefix in ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os) {
        // Windows has the packages in `lib` itself, and Linux in a folder for Python's version.
        let lib = Path::new(&prefix).join("lib");
        let versions = std::fs::read_dir(&lib).into_iter().flatten().flatten().map(|entry| entry.path());
        directories.extend(versions.chain([lib.clone()]).map(|it| it.join("site-packages")).filter(|it| it.is_dir()));
    }
    directories.dedup();
    directories
}

/// In order of preference. The first is empty, which leaves the search to the loader.
pub fn folders(package: &str) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    for root in package_directories() {
        // CUDA 13's packages share one folder.
        folders.extend([package, "cu13"].map(|folder| root.join("nvidia").join(folder).join(named("lib", "bin"))));
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    let toolkits = toolkits.chain(["/usr/local/cuda".into()]);
    folders.extend(toolkits.map(|root| Path::new(&root).join(named("lib64", "bin"))));
    folders
}
