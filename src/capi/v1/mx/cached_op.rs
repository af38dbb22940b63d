//! Symbols that are called like operators.

use mxide_capi_core::cached_op::{self, CachedOp};
use mxide_capi_core::imperative::OutputsOut;

use crate::prelude::*;

/// Makes a callable form of a symbol, whose inputs are all its variables in the order of `NNSymbolListInputNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOp(handle: SymbolHandle, out: *mut CachedOpHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(cached_op::create(handle, &Attrs::new())?))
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
    let out = HandleOut::new(out);
    guard(|| out.set(cached_op::create(handle, &attrs(keys, vals, num_flags)?)?))
}

/// As `MXCreateCachedOpEx`. The result may be called from many threads whatever `thread_safe` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEX(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
    _thread_safe: bool,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(cached_op::create(handle, &attrs(keys, vals, num_flags)?)?))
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
    let out = OutputsOut::new(num_outputs, outputs);
    guard(|| cached_op::invoke(handle, items(inputs, num_inputs)?, out))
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
    let out = OutputsOut::new(num_outputs, outputs).with_storage_types(out_stypes);
    guard(|| cached_op::invoke(handle, items(inputs, num_inputs)?, out))
}

/// Has a CachedOp show each operator's outputs to a callback, and with `monitor_all` its inputs. That turns fusion off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCachedOpRegisterOpHook(
    handle: NDArrayHandle,
    callback: CachedOpMonitorCallback,
    monitor_all: bool,
) -> c_int {
    guard(|| lookup::<CachedOp>(handle).map(|op| op.set_monitor(cached_op::monitor(callback, monitor_all))))
}
