//! Loads NVIDIA's libraries, in versions that suit the driver.
//!
//! A machine that has run MXNet has CUDA 10 or 11 and cuDNN 8 on its loader's path. So a library is only opened by a
//! name that holds its major version, and is then asked what it is.

mod places;
mod versions;

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use mxide_sys::library;
use mxide_tensor::{Result, bail, ensure, error};

use crate::api::cudnn::cudnnStatus_t;
use crate::api::{Prototype, Status};
use crate::driver::cuda_version;

/// The major versions of CUDA whose interfaces we call, newest first.
const SERVED: [i32; 2] = [13, 12];

/// cuDNN 9.11 dropped the architectures before Turing.
pub const OLD_GPUS_NEED: &str = "Maxwell, Pascal and Volta need cuDNN 9.10 (pip install \"nvidia-cudnn-cu12<9.11\")";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Driver,
    Nvrtc,
    Cublas,
    Cudnn,
    Nccl,
}

pub struct Library {
    kind: Kind,
    /// It is never unloaded, so its functions stay valid.
    loaded: OnceLock<Result<library::Library>>,
}

pub static DRIVER: Library = Library::new(Kind::Driver);
pub static NVRTC: Library = Library::new(Kind::Nvrtc);
pub static CUBLAS: Library = Library::new(Kind::Cublas);
pub static CUDNN: Library = Library::new(Kind::Cudnn);
pub static NCCL: Library = Library::new(Kind::Nccl);

impl Kind {
    fn title(self) -> &'static str {
        match self {
            Self::Driver => "NVIDIA's GPU driver",
            Self::Nvrtc => "NVRTC",
            Self::Cublas => "cuBLAS",
            Self::Cudnn => "cuDNN 9",
            Self::Nccl => "NCCL",
        }
    }

    /// Its folder in `site-packages/nvidia`, which also names its pip package.
    fn folder(self) -> &'static str {
        match self {
            Self::Driver => "",
            Self::Nvrtc => "cuda_nvrtc",
            Self::Cublas => "cublas",
            Self::Cudnn => "cudnn",
            Self::Nccl => "nccl",
        }
    }
}

fn open(path: &Path) -> std::io::Result<library::Library> {
    // SAFETY: NVIDIA's libraries are made to be loaded at any time, and start nothing when they are.
    unsafe { library::open(path) }
}

/// Loads a library that another will ask for by name, from a folder in which the loader would not look.
fn preload(paths: impl IntoIterator<Item = PathBuf>) {
    std::mem::forget(paths.into_iter().find_map(|path| open(&path).ok()));
}

fn find(kind: Kind) -> Result<library::Library> {
    if kind == Kind::Driver {
        let file = places::file(kind, 0);
        return open(file.as_ref()).map_err(|_| error!("{} ({file}) is not installed", kind.title()));
    }
    if kind == Kind::Cudnn {
        // It loads these by name for some of its engines, and does without them if it must.
        let _ = (NVRTC.require(), CUBLAS.require());
    }
    let driver = cuda_version()?;
    let folders = places::folders(kind.folder());
    let mut refusals = Vec::new();
    for folder in &folders {
        for cuda in SERVED.into_iter().filter(|&cuda| cuda <= driver) {
            let path = folder.join(places::file(kind, cuda));
            // If the library is refused, these are unloaded with it, so that the next one gets its own.
            let companions = if path.is_file() { places::companions(kind, folder, cuda) } else { Vec::new() };
            let companions: Vec<_> = companions.iter().filter_map(|companion| open(companion).ok()).collect();
            let library = match open(&path) {
                Ok(library) => library,
                Err(_) if !path.is_file() => continue,
                Err(cause) => {
                    refusals.push(format!("; {} did not load: {cause}", path.display()));
                    continue;
                }
            };
            if let Err(error) = versions::check(kind, &library, driver) {
                refusals.push(format!("; {} {error}", path.display()));
                continue;
            }
            if kind == Kind::Nvrtc {
                let builtins = places::nvrtc_builtins(versions::of_nvrtc(&library)?);
                preload([folder].into_iter().chain(&folders).map(|folder| folder.join(&builtins)));
            }
            std::mem::forget(companions);
            return Ok(library);
        }
    }
    refusals.dedup();
    let package = format!("nvidia-{}-cu12", kind.folder().replace('_', "-"));
    bail!(
        "{} is missing: pip install {package}, or add its folder to {}{}",
        kind.title(),
        library::SEARCH_PATH,
        refusals.concat()
    )
}

/// Loads the libraries that a GPU is of no use without. The error names each one that is missing.
pub fn require_all() -> Result<()> {
    let errors = [&NVRTC, &CUBLAS, &CUDNN].into_iter().filter_map(|library| library.require().err());
    let messages: Vec<_> = errors.map(|error| error.to_string()).collect();
    ensure!(messages.is_empty(), "{}", messages.join(". "));
    Ok(())
}

/// The major and the minor version.
pub fn cudnn_version() -> Result<[i32; 2]> {
    versions::of(CUDNN.require()?, "cudnnGetProperty")
}

impl Library {
    const fn new(kind: Kind) -> Self {
        Self { kind, loaded: OnceLock::new() }
    }

    pub fn require(&self) -> Result<&library::Library> {
        self.loaded.get_or_init(|| find(self.kind)).as_ref().map_err(Clone::clone)
    }

    /// `address` keeps the result for the next call.
    ///
    /// # Safety
    /// The prototype is that of this library's function of that name.
    pub unsafe fn function<P: Prototype>(
        &self,
        name: &str,
        address: &OnceLock<Result<usize>>,
        _prototype: P,
    ) -> Result<P::Foreign> {
        // SAFETY: the symbol is only taken for its address here.
        let find = || Ok(unsafe { symbol::<*const ()>(self.require()?, name) }? as usize);
        let address = address.get_or_init(find).as_ref().map_err(Clone::clone)?;
        // SAFETY: `Foreign` is a function pointer, of the type that the caller vouches for.
        Ok(unsafe { std::mem::transmute_copy(address) })
    }

    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let name = self.describe(status).unwrap_or("a status".into());
        let failure = format!("{function} failed with {name} ({status})");
        if self.kind == Kind::Cudnn && status == cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH as Status {
            bail!(
                "{failure}: this cuDNN has no kernels for this GPU. {OLD_GPUS_NEED}, and newer GPUs the latest cuDNN"
            );
        }
        bail!("{failure}")
    }

    fn describe(&self, status: Status) -> Option<String> {
        type Returning = unsafe extern "C" fn(Status) -> *const c_char;
        type Writing = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
        let library = self.require().ok()?;
        // SAFETY: these are the prototypes in NVIDIA's headers. Each takes any number, and gives null or a constant.
        unsafe {
            let returned = |name| Some(symbol::<Returning>(library, name).ok()?(status));
            let text = match self.kind {
                Kind::Driver => {
                    let mut text = std::ptr::null();
                    symbol::<Writing>(library, "cuGetErrorName").ok()?(status, &mut text);
                    text
                }
                Kind::Nvrtc => returned("nvrtcGetErrorString")?,
                Kind::Cublas => returned("cublasGetStatusName")?,
                Kind::Cudnn => returned("cudnnGetErrorString")?,
                Kind::Nccl => returned("ncclGetErrorString")?,
            };
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into())
        }
    }
}

/// # Safety
/// The symbol has the type `T`, and is not used after the library is dropped.
unsafe fn symbol<T: Copy>(library: &library::Library, name: &str) -> Result<T> {
    // SAFETY: the caller's two promises are those that `get` asks for.
    let found = unsafe { library.get::<T>(name) };
    found.map(|found| *found).map_err(|_| error!("NVIDIA's library has no function {name}"))
}
