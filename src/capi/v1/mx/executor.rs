//! Binding a symbol to the caller's arrays, and running it.

use mxide_capi_core::executor::{self, Bound, Placement};

use crate::prelude::*;

/// Binds a symbol to an array for each argument and each auxiliary state. An argument has a gradient if its entry in
/// `arg_grad_store` is not null and its request is 1 (write) or 3 (add).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBind(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let arrays = Bound::read(len, in_args, arg_grad_store, grad_req_type, aux_states_len, aux_states)?;
        out.set(arrays.bind(symbol_handle, Placement::on(Device::new(dev_type, dev_id)?), std::ptr::null_mut())?)
    })
}

/// As `MXExecutorBind`, with a device for each `ctx_group`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindX(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let arrays = Bound::read(len, in_args, arg_grad_store, grad_req_type, aux_states_len, aux_states)?;
        let groups = executor::groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let placement = Placement::with_groups(Device::new(dev_type, dev_id)?, &groups);
        out.set(arrays.bind(symbol_handle, placement, std::ptr::null_mut())?)
    })
}

/// As `MXExecutorBindX`. Unless `shared_exec` is null, the two share the memory of their saved activations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindEX(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let arrays = Bound::read(len, in_args, arg_grad_store, grad_req_type, aux_states_len, aux_states)?;
        let groups = executor::groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let placement = Placement::with_groups(Device::new(dev_type, dev_id)?, &groups);
        out.set(arrays.bind(symbol_handle, placement, shared_exec)?)
    })
}

/// Frees an executor. Its arrays live on while handles to them do.
#[unsafe(no_mangle)]
pub extern "C" fn MXExecutorFree(handle: ExecutorHandle) -> c_int {
    guard(|| free::<Executor>(handle))
}

/// Computes the outputs from the arguments' present values.
#[unsafe(no_mangle)]
pub extern "C" fn MXExecutorForward(handle: ExecutorHandle, is_train: c_int) -> c_int {
    guard(|| lookup::<Executor>(handle)?.forward(is_train != 0))
}

/// Computes the arguments' gradients for the last forward pass. Outputs without a head gradient get ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackward(handle: ExecutorHandle, len: u32, head_grads: *mut NDArrayHandle) -> c_int {
    guard(|| executor::backward(handle, items(head_grads, len)?, true))
}

/// As `MXExecutorBackward`, for a pass in training or in inference mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackwardEx(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
    is_train: c_int,
) -> c_int {
    guard(|| executor::backward(handle, items(head_grads, len)?, is_train != 0))
}

/// Gets new handles for the output arrays, which every forward pass writes to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorOutputs(
    handle: ExecutorHandle,
    out_size: *mut u32,
    out: *mut *mut NDArrayHandle,
) -> c_int {
    let out = ListOut::new(out_size, out);
    guard(|| out.set(lookup::<Executor>(handle)?.outputs().iter().map(|output| register(output.clone()))))
}

/// Gets a listing of the graph, and the memory that it takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorPrint(handle: ExecutorHandle, out_str: *mut *const c_char) -> c_int {
    let out = TextOut::new(out_str);
    guard(|| out.set(&lookup::<Executor>(handle)?.describe()?))
}

/// Gets the symbol that the executor runs, without its repeated expressions. Fusion does not show in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorGetOptimizedSymbol(handle: ExecutorHandle, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_symbol(lookup::<Executor>(handle)?.symbol().deep_copy()?)))
}

/// Has the executor show each operator's outputs to a callback. That turns fusion off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallback(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
) -> c_int {
    let monitor = executor::monitor(callback, callback_handle, false);
    guard(|| lookup::<Executor>(handle).map(|executor| executor.set_monitor(monitor)))
}

/// As `MXExecutorSetMonitorCallback`; with `monitor_all` it shows inputs too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallbackEX(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    let monitor = executor::monitor(callback, callback_handle, monitor_all);
    guard(|| lookup::<Executor>(handle).map(|executor| executor.set_monitor(monitor)))
}
