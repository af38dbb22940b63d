//! Finds NVIDIA's libraries on the system or in its pip packages. cudarc would panic if one were missing.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use mxide_tensor::{Result, ensure};

pub struct Library {
    title: &'static str,
    /// The files to load, in order, by the start of their names.
    stems: &'static [&'static str],
    /// Its folder in `site-packages/nvidia` for CUDA 12.
    folder: &'static str,
    is_present: unsafe fn() -> bool,
    is_found: OnceLock<bool>,
}

pub static NVRTC: Library =
    Library::new("NVRTC", &["libnvrtc-builtins", "libnvrtc"], "cuda_nvrtc", cudarc::nvrtc::sys::is_culib_present);
pub static CUBLAS: Library =
    Library::new("cuBLAS", &["libcublasLt", "libcublas"], "cublas", cudarc::cublas::sys::is_culib_present);
pub static CUDNN: Library = Library::new("cuDNN 9", &["libcudnn"], "cudnn", cudarc::cudnn::sys::is_culib_present);

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Those of the libraries that this process has loaded, as Python has NumPy's, and that of an active environment.
fn package_directories() -> Vec<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let root = |line: &str| Some(PathBuf::from(line.get(line.find('/')?..line.find("-packages/")? + 9)?));
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let pythons = environments.flat_map(|prefix| entries(&Path::new(&prefix).join("lib")));
    let mut directories: Vec<_> = maps.lines().filter_map(root).collect();
    directories.extend(pythons.map(|python| python.join("site-packages")).filter(|path| path.is_dir()));
    directories.dedup();
    directories
}

impl Library {
    const fn new(
        title: &'static str,
        stems: &'static [&str],
        folder: &'static str,
        is_present: unsafe fn() -> bool,
    ) -> Self {
        Self { title, stems, folder, is_present, is_found: OnceLock::new() }
    }

    /// `driver` is the newest major version of CUDA that the driver runs.
    pub fn require(&self, driver: i32) -> Result<()> {
        // SAFETY: it only tries to load the library.
        let is_present = || unsafe { (self.is_present)() };
        let load_from = |directory: &PathBuf| {
            self.load(directory);
            is_present()
        };
        let is_found = *self.is_found.get_or_init(|| is_present() || self.directories(driver).iter().any(load_from));
        let package = format!("nvidia-{}-cu12", self.folder.replace('_', "-"));
        ensure!(is_found, "{} is missing: pip install {package}, or add its folder to LD_LIBRARY_PATH", self.title);
        Ok(())
    }

    fn directories(&self, driver: i32) -> Vec<PathBuf> {
        let folders = [self.folder].into_iter().chain((driver >= 13).then_some("cu13"));
        let in_packages =
            |root: PathBuf| folders.clone().map(move |folder| root.join("nvidia").join(folder).join("lib"));
        let toolkits =
            ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).chain(["/usr/local/cuda".into()]);
        let toolkits = toolkits.map(|root| Path::new(&root).join("lib64"));
        package_directories().into_iter().flat_map(in_packages).chain(toolkits).collect()
    }

    /// A library that is loaded can be found again by its name alone, which is how cudarc looks for it.
    fn load(&self, directory: &Path) {
        for stem in self.stems {
            let is_meant = |path: &PathBuf| {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{stem}.so.")))
            };
            // SAFETY: NVIDIA's libraries are made to be loaded, and are never unloaded here.
            std::mem::forget(entries(directory).find(is_meant).map(|path| unsafe { libloading::Library::new(path) }));
        }
    }
}
