//! `mxide.h`: what this library adds to MXNet's interface.

use std::sync::Arc;
use std::time::Instant;

use mxide_runtime::{Executor, Options, invoke_by_name};

use crate::boundary::prelude::*;

/// Run each layer by itself, as it was written.
pub const MXIDE_NO_FUSION: u32 = 1;
/// Return from a forward or backward pass only when it has finished, with its error if it failed.
pub const MXIDE_SYNCHRONOUS: u32 = 2;
/// Time each layer of a forward pass. It implies `MXIDE_NO_FUSION`.
pub const MXIDE_PROFILE_LAYERS: u32 = 4;

/// Receives the end of a forward pass: its outputs, which it must free, or else none and the error's message.
pub type MXideCompletion = Option<
    unsafe extern "C" fn(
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
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| {
        let (version, isa, threads) =
            (env!("CARGO_PKG_VERSION"), mxide_kernels::Isa::current(), mxide_engine::thread_count());
        let gpus = mxide_cuda::gpu_count();
        out.set(keep_text(&format!("mxide: {version}\ninstruction set: {isa:?}\nthreads: {threads}\nGPUs: {gpus}")))
    })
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
    // SAFETY: the header's contract.
    let (names, seconds) = unsafe { (ListOut::new(num_layers, names), Out::new(seconds)) };
    guard(|| {
        let times = lookup::<Executor>(executor)?.layer_times()?;
        seconds.set(keep(times.iter().map(|time| time.1.as_secs_f64()).collect()))?;
        names.set(keep_texts(times.iter().map(|time| &*time.0)))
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
    let (start, user_data) = (Instant::now(), Opaque::new(user_data));
    guard(|| {
        let callback = callback.ok_or_else(|| error!("the callback is null"))?;
        let executor: Arc<Executor> = lookup(executor)?;
        executor.forward(is_train != 0)?;
        // A later pass may overwrite the outputs before the callback has read them.
        let copy = |output| Ok(invoke_by_name("_copy", &[], &[output], &[])?.remove(0));
        let copies: Vec<NDArray> = executor.outputs().iter().map(copy).collect::<Result<_>>()?;
        let complete = move || {
            let results: Vec<_> = copies.iter().map(|copy| copy.array()?.wait_to_read()).collect();
            let error = results.into_iter().find_map(Result::err).map(|error| c_string(&error.to_string()));
            let mut outputs: Vec<_> = copies.into_iter().filter(|_| error.is_none()).map(register).collect();
            let (message, seconds) = (error.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()), start.elapsed());
            // SAFETY: the header's type for the callback.
            unsafe {
                callback(outputs.len() as u32, outputs.as_mut_ptr(), message, seconds.as_secs_f64(), user_data.get())
            };
        };
        Ok(std::thread::Builder::new().name("mxide-completion".into()).spawn(complete).map(drop)?)
    })
}
