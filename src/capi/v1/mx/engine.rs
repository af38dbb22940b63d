//! Scheduling the caller's own work among the operations on arrays.

use mxide_capi_core::engine::{Function, Work};

use crate::prelude::*;

/// Runs a function once earlier writes to the `const` arrays and all earlier uses of the `mutable` ones are over. Those
/// stay held until it calls its `CallbackOnComplete`. `ctx_handle` points to two ints: a device's type and its id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsyncND(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    wait: bool,
) -> c_int {
    guard(|| {
        let work = Work::new(Function::Async(async_func), func_param, deleter, ctx_handle);
        work.push(items(const_nds_handle, num_const_nds)?, items(mutable_nds_handle, num_mutable_nds)?, wait)
    })
}

/// As `MXEnginePushAsyncND`, for a function that is complete when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSyncND(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    const_nds_handle: *mut NDArrayHandle,
    num_const_nds: c_int,
    mutable_nds_handle: *mut NDArrayHandle,
    num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    guard(|| {
        let work = Work::new(Function::Sync(sync_func), func_param, deleter, ctx_handle);
        work.push(items(const_nds_handle, num_const_nds)?, items(mutable_nds_handle, num_mutable_nds)?, false)
    })
}

/// As `MXEnginePushAsyncND`, without arrays: both counts must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsync(
    async_func: EngineAsyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    wait: bool,
) -> c_int {
    guard(|| {
        let work = Work::new(Function::Async(async_func), func_param, deleter, ctx_handle);
        work.push_with_variables([num_const_vars, num_mutable_vars], wait)
    })
}

/// As `MXEnginePushSyncND`, without arrays: both counts must be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSync(
    sync_func: EngineSyncFunc,
    func_param: *mut c_void,
    deleter: EngineFuncParamDeleter,
    ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    guard(|| {
        let work = Work::new(Function::Sync(sync_func), func_param, deleter, ctx_handle);
        work.push_with_variables([num_const_vars, num_mutable_vars], false)
    })
}
