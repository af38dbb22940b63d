//! `mxide.h`: what this library adds to MXNet's interface.

use std::ptr::null;
use std::time::Duration;

use mxide_capi_core::dlpack::{self, Versioned};
use mxide_capi_core::executor::{self, Options};
use mxide_capi_core::{description, library};

use crate::prelude::*;

/// Run each layer by itself, as it was written.
pub const MXIDE_NO_FUSION: u32 = 1;
/// Return from a forward or backward pass only when it has finished, with its error if it failed.
pub const MXIDE_SYNCHRONOUS: u32 = 2;
/// Time each layer of a forward pass. It implies `MXIDE_NO_FUSION`.
pub const MXIDE_PROFILE_LAYERS: u32 = 4;

/// Receives the end of a forward pass: its outputs, which it must free, or else none and the error's message.
pub type MXideCompletion = Option<
    unsafe extern "C-unwind" fn(
        num_outputs: u32,
        outputs: *mut NDArrayHandle,
        error: *const c_char,
        seconds: f64,
        user_data: *mut c_void,
    ),
>;

/// Gets lines of text with the library's version, instruction set, threads and GPUs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideDescribe(out: *mut *const c_char) -> c_int {
    let out = TextOut::new(out);
    guard(|| out.set(&library::describe()))
}

/// Gets a symbol's nodes as JSON, with their parameters parsed, their shapes and types, and their definitions.
/// `given` is a JSON list of `[value's number, shape or null, type's name or null]`, such as `[[0, [-1, 8], "float32"]]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideSymbolDescribe(
    symbol: SymbolHandle,
    given: *const c_char,
    out_json: *mut *const c_char,
) -> c_int {
    let out = TextOut::new(out_json);
    guard(|| out.set(&description::describe(symbol, text(given)?)?))
}

/// Sets how an executor runs from now on, to a sum of the `MXIDE_*` flags.
#[unsafe(no_mangle)]
pub extern "C" fn MXideExecutorSetOptions(executor: ExecutorHandle, flags: u32) -> c_int {
    guard(|| {
        let unknown = flags & !(MXIDE_NO_FUSION | MXIDE_SYNCHRONOUS | MXIDE_PROFILE_LAYERS);
        ensure!(unknown == 0, "there is no executor option {unknown:#x}");
        let [is_unfused, is_synchronous, times_layers] =
            [MXIDE_NO_FUSION, MXIDE_SYNCHRONOUS, MXIDE_PROFILE_LAYERS].map(|flag| flags & flag != 0);
        lookup::<Executor>(executor)?.set_options(Options { is_unfused, is_synchronous, times_layers });
        Ok(())
    })
}

/// Gets the name of each layer, and the seconds that it took in the last forward pass under `MXIDE_PROFILE_LAYERS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideExecutorGetProfile(
    executor: ExecutorHandle,
    num_layers: *mut u32,
    names: *mut *mut *const c_char,
    seconds: *mut *const f64,
) -> c_int {
    let names = ListOut::new(num_layers, names);
    let seconds = ItemsOut::new(seconds.cast());
    guard(|| {
        let (layers, times): (Vec<_>, Vec<_>) = lookup::<Executor>(executor)?.layer_times()?.into_iter().unzip();
        seconds.set(&times.iter().map(Duration::as_secs_f64).collect::<Vec<_>>())?;
        names.set_texts(&layers)
    })
}

/// Starts a forward pass. If this succeeds, `callback` is called once, on another thread, with copies of the outputs
/// and the seconds since this call. A pass that is too small to hand over runs before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideExecutorForwardAsync(
    executor: ExecutorHandle,
    is_train: c_int,
    callback: MXideCompletion,
    user_data: *mut c_void,
) -> c_int {
    let user_data = Opaque::new(user_data);
    guard(|| {
        let callback = callback.ok_or_else(|| error!("the callback is null"))?;
        executor::forward_then(&*lookup(executor)?, is_train != 0, move |outcome, seconds| {
            let message = outcome.as_ref().err().map(|error| c_string(&error.to_string()));
            let message = message.as_ref().map_or(null(), |message| message.as_ptr());
            let mut outputs: Vec<_> = outcome.into_iter().flatten().map(register).collect();
            callback(outputs.len() as u32, outputs.as_mut_ptr(), message, seconds, user_data.get());
        })
    })
}

/// As `MXNDArrayToDLPack`, for the `DLManagedTensorVersioned` of DLPack 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideNDArrayToDLPackVersioned(handle: NDArrayHandle, out: *mut *mut c_void) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(dlpack::lend::<Versioned>(array(handle)?)?))
}

/// As `MXNDArrayFromDLPack`, for a `DLManagedTensorVersioned`. A tensor that is read-only is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXideNDArrayFromDLPackVersioned(tensor: *mut c_void, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_array(dlpack::borrow::<Versioned>(tensor, false)?)))
}
