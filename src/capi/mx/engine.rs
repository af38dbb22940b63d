//! Scheduling the caller's own work among the operations on arrays.

use std::sync::Arc;

use mxide_engine::{Access, Completion, Size};
use mxide_runtime::Array;

use crate::boundary::prelude::*;

/// MXNet's `RunContext`, whose first two fields are its `Context`.
#[repr(C)]
struct RunContext {
    device: [c_int; 2],
    streams: [*mut c_void; 2],
    is_bulk: bool,
}

/// MXNet's `CallbackOnComplete`, which callers copy and call as `callback(engine, param, error)`.
#[repr(C)]
struct OnComplete {
    callback: unsafe extern "C" fn(*mut c_void, *mut c_void, *const c_void),
    engine: *mut c_void,
    param: *mut c_void,
}

/// The caller's parameter, which is deleted when its function has returned and completed.
struct Parameter(Opaque, EngineFuncParamDeleter);

impl Drop for Parameter {
    fn drop(&mut self) {
        // SAFETY: the deleter came with this parameter.
        self.1.inspect(|delete| unsafe { delete(self.0.get()) });
    }
}

/// Work that has started.
struct Pending {
    completion: Completion,
    _arrays: Vec<Array>,
    _parameter: Arc<Parameter>,
}

impl Handle for std::sync::Mutex<Option<Pending>> {
    const KIND: &str = "completion";
}

/// `param` is a handle, so that completing twice does no harm.
unsafe extern "C" fn complete(_engine: *mut c_void, param: *mut c_void, error: *const c_void) {
    type Cell = std::sync::Mutex<Option<Pending>>;
    let pending = lookup::<Cell>(param).ok().and_then(|cell| mxide_tensor::lock(&cell).take());
    if let Some(pending) = pending.filter(|_| free::<Cell>(param).is_ok()) {
        pending.completion.finish(if error.is_null() {
            Ok(())
        } else {
            Err(error!("a function pushed to the engine failed"))
        });
    }
}

enum Function {
    Sync(EngineSyncFunc),
    Async(EngineAsyncFunc),
}

type Arrays = (*mut NDArrayHandle, c_int);

/// # Safety
/// The header's contract.
unsafe fn push(
    function: Function,
    parameter: Parameter,
    context: ContextHandle,
    lists: Result<[Arrays; 2]>,
    wait: bool,
) -> Result<()> {
    ensure!(matches!(function, Function::Sync(Some(_)) | Function::Async(Some(_))), "the function is null");
    let arrays = |(handles, count): Arrays| {
        // SAFETY: the caller's.
        lookup_all::<NDArray>(unsafe { items(handles, count) }?)?
            .iter()
            .map(|array| array.array())
            .collect::<Result<Vec<_>>>()
    };
    let [reads, writes] = lists?.map(arrays);
    // SAFETY: the caller's.
    let (reads, writes, device) = (reads?, writes?, unsafe { items(context.cast::<[c_int; 2]>(), 1) }?[0]);
    available(Device::new(device[0], device[1])?)?;
    let access = Access::new(reads.iter().map(Array::var), writes.iter().map(Array::var));
    let (_arrays, parameter) = ([reads, writes].concat(), Arc::new(parameter));
    mxide_engine::push_async(access, if wait { Size::Small } else { Size::Large }, move |completion| {
        let mut context = RunContext { device, streams: [std::ptr::null_mut(); 2], is_bulk: false };
        let pending =
            register(std::sync::Mutex::new(Some(Pending { completion, _arrays, _parameter: parameter.clone() })));
        let mut on_complete = OnComplete { callback: complete, engine: std::ptr::null_mut(), param: pending };
        // SAFETY: the function gets what the header promises it.
        unsafe {
            match function {
                Function::Async(run) => run
                    .into_iter()
                    .for_each(|run| run((&raw mut context).cast(), (&raw mut on_complete).cast(), parameter.0.get())),
                Function::Sync(run) => {
                    run.inspect(|run| run((&raw mut context).cast(), parameter.0.get()));
                    complete(on_complete.engine, pending, std::ptr::null());
                }
            }
        }
    })
}

/// No function hands out an engine variable, so none can be passed.
fn no_variables(counts: [c_int; 2]) -> Result<[Arrays; 2]> {
    ensure!(
        counts == [0, 0],
        "{counts:?} engine variables were passed, but there are none; pass arrays to the ND form"
    );
    Ok([(std::ptr::null_mut(), 0); 2])
}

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
    let lists = Ok([(const_nds_handle, num_const_nds), (mutable_nds_handle, num_mutable_nds)]);
    // SAFETY: the header's contract.
    guard(|| unsafe {
        push(Function::Async(async_func), Parameter(Opaque::new(func_param), deleter), ctx_handle, lists, wait)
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
    let lists = Ok([(const_nds_handle, num_const_nds), (mutable_nds_handle, num_mutable_nds)]);
    // SAFETY: the header's contract.
    guard(|| unsafe {
        push(Function::Sync(sync_func), Parameter(Opaque::new(func_param), deleter), ctx_handle, lists, false)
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
    let lists = no_variables([num_const_vars, num_mutable_vars]);
    // SAFETY: the header's contract.
    guard(|| unsafe {
        push(Function::Async(async_func), Parameter(Opaque::new(func_param), deleter), ctx_handle, lists, wait)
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
    let lists = no_variables([num_const_vars, num_mutable_vars]);
    // SAFETY: the header's contract.
    guard(|| unsafe {
        push(Function::Sync(sync_func), Parameter(Opaque::new(func_param), deleter), ctx_handle, lists, false)
    })
}
