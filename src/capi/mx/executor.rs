//! Binding a symbol to the caller's arrays, and running it.

use std::sync::Arc;

use mxide_runtime::{Binding, Executor, Monitor, Request};

use crate::boundary::prelude::*;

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
    let gradient_count = if arg_grad_store.is_null() || grad_req_type.is_null() { 0 } else { len };
    // SAFETY: the header's contract.
    let (values, gradients, requests, auxiliary, out) = unsafe {
        let (gradients, requests) = (items(arg_grad_store, gradient_count), items(grad_req_type, gradient_count));
        (items(in_args, len), gradients, requests, items(aux_states, aux_states_len), Out::new(out))
    };
    guard(|| {
        let arrays =
            |handles| lookup_all::<NDArray>(handles)?.iter().map(|array| array.array()).collect::<Result<Vec<_>>>();
        let mut arguments: Vec<_> =
            arrays(values?)?.into_iter().map(|value| Binding { value, gradient: None }).collect();
        for ((argument, &gradient), &request) in arguments.iter_mut().zip(gradients?).zip(requests?) {
            if let Some(gradient) = lookup_optional::<NDArray>(gradient)? {
                argument.gradient = gradient.try_array().zip(Request::from_code(request)?);
            }
        }
        out.set(register(Executor::bind(
            &symbol(symbol_handle)?,
            Device::new(dev_type, dev_id)?,
            arguments,
            arrays(auxiliary?)?,
        )?))
    })
}

/// The devices of the groups that `ctx_group` attributes name.
///
/// # Safety
/// The header's contract.
pub(crate) unsafe fn groups<'a>(
    count: u32,
    names: *mut *const c_char,
    kinds: *const c_int,
    ids: *const c_int,
) -> Result<rustc_hash::FxHashMap<&'a str, Device>> {
    // SAFETY: the caller's.
    let (names, kinds, ids) = unsafe { (texts(names, count)?, items(kinds, count)?, items(ids, count)?) };
    names
        .into_iter()
        .zip(kinds.iter().zip(ids))
        .map(|(name, (&kind, &id))| Ok((name, available(Device::new(kind, id)?)?)))
        .collect()
}

/// As `MXExecutorBind`, with a device for each `ctx_group`. All CPU devices are the same memory.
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
    // SAFETY: the header's contract.
    unsafe {
        MXExecutorBindEX(
            symbol_handle,
            dev_type,
            dev_id,
            num_map_keys,
            map_keys,
            map_dev_types,
            map_dev_ids,
            len,
            in_args,
            arg_grad_store,
            grad_req_type,
            aux_states_len,
            aux_states,
            std::ptr::null_mut(),
            out,
        )
    }
}

/// As `MXExecutorBindX`. All executors share their working memory, whether `shared_exec` is null or not.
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
    // SAFETY: the header's contract.
    unsafe {
        match groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)
            .and_then(|_| lookup_optional::<Executor>(shared_exec))
        {
            Ok(_) => MXExecutorBind(
                symbol_handle,
                dev_type,
                dev_id,
                len,
                in_args,
                arg_grad_store,
                grad_req_type,
                aux_states_len,
                aux_states,
                out,
            ),
            Err(error) => guard(|| Out::new(out).set(Err(error)?)),
        }
    }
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
    // SAFETY: the header's contract.
    unsafe { MXExecutorBackwardEx(handle, len, head_grads, 1) }
}

/// As `MXExecutorBackward`, for a pass in training or in inference mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackwardEx(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
    is_train: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let heads = unsafe { items(head_grads, len) };
    guard(|| {
        let head = |&handle: &NDArrayHandle| {
            Ok(lookup_optional::<NDArray>(handle)?.and_then(|head| head.try_array()).map(NDArray::from))
        };
        lookup::<Executor>(handle)?.backward(&heads?.iter().map(head).collect::<Result<Vec<_>>>()?, is_train != 0)
    })
}

/// Gets new handles for the output arrays, which every forward pass writes to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorOutputs(
    handle: ExecutorHandle,
    out_size: *mut u32,
    out: *mut *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out) };
    guard(|| out.set(lookup::<Executor>(handle)?.outputs().iter().map(|output| register(output.clone()))))
}

/// Gets a listing of the graph, and the memory that it takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorPrint(handle: ExecutorHandle, out_str: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_str) };
    guard(|| out.set(keep_text(&lookup::<Executor>(handle)?.describe()?)))
}

/// Gets the symbol that the executor runs, without its repeated expressions. Fusion does not show in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorGetOptimizedSymbol(handle: ExecutorHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register_symbol(lookup::<Executor>(handle)?.symbol().deep_copy()?)))
}

/// # Safety
/// The callback stays callable, with its context, while it is set.
pub(crate) unsafe fn monitor(
    callback: ExecutorMonitorCallback,
    context: *mut c_void,
    sees_inputs: bool,
) -> Option<Monitor> {
    let (callback, context) = (callback?, Opaque::new(context));
    // SAFETY: the caller's.
    let show = move |name: &str, _: &str, array| unsafe {
        callback(c_string(name).as_ptr(), register::<NDArray>(array), context.get())
    };
    Some(Monitor { callback: Arc::new(show), sees_inputs, sees_variables: true })
}

/// Has the executor show each operator's outputs to a callback. That turns fusion off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallback(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXExecutorSetMonitorCallbackEX(handle, callback, callback_handle, false) }
}

/// As `MXExecutorSetMonitorCallback`; with `monitor_all` it shows inputs too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallbackEX(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    // SAFETY: the header's contract.
    let monitor = unsafe { monitor(callback, callback_handle, monitor_all) };
    guard(|| lookup::<Executor>(handle).map(|executor| executor.set_monitor(monitor)))
}
