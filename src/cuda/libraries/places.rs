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

/// The files beside a library that it asks for by name alone, in an order in which they can be loaded.
pub fn companions(kind: Kind, folder: &Path, cuda: i32) -> Vec<PathBuf> {
    match kind {
        Kind::Cublas => vec![folder.join(named(&format!("libcublasLt.so.{cuda}"), &format!("cublasLt64_{cuda}.dll")))],
        Kind::Cudnn => cudnn_dlls(folder),
        _ => Vec::new(),
    }
}

/// On Windows, cuDNN does not look for its parts in its own folder. Which parts it has depends on its version.
fn cudnn_dlls(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut parts: Vec<_> = names.filter(|name| name.starts_with("cudnn_") && name.ends_with("64_9.dll")).collect();
    // The others import these two, and the second imports the first.
    parts.sort_by_key(|name| (name != "cudnn_graph64_9.dll", name != "cudnn_ops64_9.dll"));
    parts.iter().map(|name| folder.join(name)).collect()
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
        let packages = root.join("nvidia");
        folders.push(packages.join(package).join(named("lib", "bin")));
        // CUDA 13's packages share one folder. For Windows, they keep their DLLs one level further down.
        let shared = packages.join("cu13");
        folders.extend([shared.join(named("lib", "bin")), shared.join("bin").join("x86_64")]);
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
    for root in toolkits.map(PathBuf::from).chain(["/usr/local/cuda".into()]) {
        folders.push(root.join(named("lib64", "bin")));
    }
    folders
}
