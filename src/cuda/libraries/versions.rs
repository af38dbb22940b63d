//! Asks a library what it is, since a link can give any file any name.

use mxide_sys::library::Library;
use mxide_tensor::{Result, ensure};

use super::{Kind, SERVED, symbol};
use crate::api::Status;

pub fn of_nvrtc(library: &Library) -> Result<[i32; 2]> {
    type Version = unsafe extern "C" fn(&mut i32, &mut i32) -> Status;
    let [mut major, mut minor] = [0; 2];
    // SAFETY: every NVRTC has this prototype.
    unsafe { symbol::<Version>(library, "nvrtcVersion")?(&mut major, &mut minor) };
    Ok([major, minor])
}

/// The major and the minor version of cuBLAS or cuDNN, from its function for properties.
pub fn of(library: &Library, function: &str) -> Result<[i32; 2]> {
    type Property = unsafe extern "C" fn(i32, &mut i32) -> Status;
    const MAJOR_VERSION: i32 = 0;
    const MINOR_VERSION: i32 = 1;
    let [mut major, mut minor] = [0; 2];
    // SAFETY: every cuBLAS and cuDNN has this prototype.
    unsafe {
        let property = symbol::<Property>(library, function)?;
        property(MAJOR_VERSION, &mut major);
        property(MINOR_VERSION, &mut minor);
    }
    Ok([major, minor])
}

/// Fails unless we can call the library, on a driver for this major version of CUDA.
pub fn check(kind: Kind, library: &Library, driver: i32) -> Result<()> {
    type Number = unsafe extern "C" fn() -> usize;
    type Written = unsafe extern "C" fn(&mut i32) -> Status;
    let cuda = match kind {
        Kind::Driver => return Ok(()),
        Kind::Nvrtc => of_nvrtc(library)?[0],
        Kind::Cublas => of(library, "cublasGetProperty")?[0],
        Kind::Cudnn => {
            let own = of(library, "cudnnGetProperty")?[0];
            ensure!(own == 9, "is cuDNN {own}");
            // SAFETY: that is its prototype in cuDNN 9.
            unsafe { symbol::<Number>(library, "cudnnGetCudartVersion")?() as i32 / 1000 }
        }
        Kind::Nccl => {
            let mut code = 0;
            // SAFETY: every NCCL that has the function has this prototype.
            unsafe { symbol::<Written>(library, "ncclGetVersion")?(&mut code) };
            // The first for CUDA 12.
            ensure!(code >= 21600, "is older than NCCL 2.16");
            return Ok(());
        }
    };
    ensure!(SERVED.contains(&cuda), "is for CUDA {cuda}, not for 12 or 13");
    ensure!(cuda <= driver, "is for CUDA {cuda}, but the driver is for {driver}");
    Ok(())
}
