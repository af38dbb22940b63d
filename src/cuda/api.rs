//! Calls to NVIDIA's libraries.
//!
//! cudarc gives the types and the prototypes, but not the calls. Its loader takes any version that has the right stem,
//! and its functions return Rust enums, for which a status that is newer than cudarc would be undefined behaviour.

use std::mem::MaybeUninit;

use mxide_tensor::Result;

pub mod cuda {
    pub use cudarc::driver::sys::*;

    pub use crate::libraries::DRIVER as LIBRARY;
}

pub mod nvrtc {
    pub use cudarc::nvrtc::sys::*;

    pub use crate::libraries::NVRTC as LIBRARY;
}

pub mod cublas {
    pub use cudarc::cublas::sys::*;

    pub use crate::libraries::CUBLAS as LIBRARY;
}

pub mod cudnn {
    pub use cudarc::cudnn::sys::*;

    pub use crate::libraries::CUDNN as LIBRARY;
}

pub mod nccl {
    pub use cudarc::nccl::sys::*;

    pub use crate::libraries::NCCL as LIBRARY;
}

/// What each of NVIDIA's functions returns: 0, or why it failed.
pub type Status = i32;

/// One of cudarc's functions.
pub trait Prototype {
    /// The C function that it stands for.
    type Foreign: Copy;
}

macro_rules! prototypes {
    () => {
        impl<R> Prototype for unsafe fn() -> R {
            type Foreign = unsafe extern "C" fn() -> Status;
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<R, $first, $($rest),*> Prototype for unsafe fn($first, $($rest),*) -> R {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> Status;
        }
        prototypes!($($rest)*);
    };
}

prototypes!(A B C D E F G H I J K L M N O P Q S T U V W X);

/// The type of an argument.
macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls a function for its status. It is an error only that the library or the function is missing.
macro_rules! status {
    ($api:ident::$function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<mxide_tensor::Result<usize>> = std::sync::OnceLock::new();
        let prototype: unsafe fn($($crate::api::inferred!($argument)),*) -> _ = $api::$function;
        match $api::LIBRARY.function(stringify!($function), &ADDRESS, prototype) {
            Ok(function) => Ok::<$crate::api::Status, mxide_tensor::Error>(function($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}

/// Calls a function that must succeed.
macro_rules! call {
    ($api:ident::$function:ident($($argument:expr),* $(,)?)) => {
        $crate::api::status!($api::$function($($argument),*))
            .and_then(|status| $api::LIBRARY.check(stringify!($function), status))
    };
}

pub(crate) use {call, inferred, status};

/// The value that a call writes.
///
/// # Safety
/// Unless it fails, the call leaves a valid `T` where there were zeros.
pub unsafe fn fetch<T>(write: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    write(value.as_mut_ptr())?;
    // SAFETY: the call succeeded, so the caller answers for the value.
    Ok(unsafe { value.assume_init() })
}
