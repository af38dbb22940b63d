//! Symbols that are called like operators.

use std::sync::Arc;

use mxide_graph::params::{Dims, Params};
use mxide_runtime::{CachedOp, Monitor};

use super::imperative::OutputSlots;
use crate::boundary::prelude::*;

mxide_graph::params! {
    /// None changes how a call runs: each has a plan with static memory, and is safe from any thread.
    struct Flags {
        /// Plan memory ahead.
        static_alloc: bool = false,
        /// Expect shapes not to change.
        #[ignored = "every plan is made for fixed shapes"]
        static_shape: bool = false,
        /// The most operators that the symbol of a recorded computation shows one by one.
        inline_limit: u32 = 2,
        /// Operators to schedule together in a forward pass.
        #[ignored = "a plan is scheduled as one operation"]
        forward_bulk_size: u32 = 15,
        /// Operators to schedule together in a backward pass.
        #[ignored = "a plan is scheduled as one operation"]
        backward_bulk_size: u32 = 15,
        /// Which inputs are data.
        #[ignored = "a plan treats all inputs alike"]
        data_indices: Dims = Dims::default(),
        /// Which inputs are parameters.
        #[ignored = "a plan treats all inputs alike"]
        param_indices: Dims = Dims::default(),
        /// Whether shapes depend on values.
        #[ignored = "the operators say so themselves"]
        is_dynamic: bool = false,
    }
}

/// Makes a callable form of a symbol, whose inputs are all its variables in the order of `NNSymbolListInputNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOp(handle: SymbolHandle, out: *mut CachedOpHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXCreateCachedOpEx(handle, 0, std::ptr::null_mut(), std::ptr::null_mut(), out) }
}

/// As `MXCreateCachedOp`, with flags such as `static_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEx(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (flags, out) = unsafe { (attrs(keys, vals, num_flags), Out::new(out)) };
    guard(|| {
        let flags = Flags::parse(&flags?).map_err(|error| error.within("CachedOp"))?;
        out.set(register(CachedOp::new(
            &symbol(handle)?,
            if flags.static_alloc { 0 } else { flags.inline_limit as usize },
        )?))
    })
}

/// As `MXCreateCachedOpEx`. The result may be called from many threads whatever `thread_safe` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEX(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
    thread_safe: bool,
) -> c_int {
    let _ = thread_safe;
    // SAFETY: the header's contract.
    unsafe { MXCreateCachedOpEx(handle, num_flags, keys, vals, out) }
}

/// Frees a CachedOp.
#[unsafe(no_mangle)]
pub extern "C" fn MXFreeCachedOp(handle: CachedOpHandle) -> c_int {
    guard(|| free::<CachedOp>(handle))
}

/// Calls a CachedOp. Outputs are passed as for `MXImperativeInvoke`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOp(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXInvokeCachedOpEx(handle, num_inputs, inputs, num_outputs, outputs, std::ptr::null_mut()) }
}

/// As `MXInvokeCachedOp`, and gets each output's storage type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOpEx(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    out_stypes: *mut *const c_int,
) -> c_int {
    let slots = OutputSlots { count: num_outputs, handles: outputs, storage_types: out_stypes };
    let invoke =
        |inputs: &[&NDArray], given: &[&NDArray]| lookup::<CachedOp>(handle)?.invoke(Mode::current(), inputs, given);
    // SAFETY: the header's contract.
    guard(|| unsafe { slots.fill(items(inputs, num_inputs), invoke) })
}

/// Has a CachedOp show each operator's outputs to a callback, and with `monitor_all` its inputs. That turns fusion off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCachedOpRegisterOpHook(
    handle: NDArrayHandle,
    callback: CachedOpMonitorCallback,
    monitor_all: bool,
) -> c_int {
    let monitor = callback.map(|callback| {
        // SAFETY: the header's contract.
        let show = move |name: &str, op: &str, array| unsafe {
            callback(c_string(name).as_ptr(), c_string(op).as_ptr(), register::<NDArray>(array))
        };
        Monitor { callback: Arc::new(show), sees_inputs: monitor_all, sees_variables: false }
    });
    guard(|| lookup::<CachedOp>(handle).map(|op| op.set_monitor(monitor)))
}
