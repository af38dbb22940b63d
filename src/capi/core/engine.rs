//! Scheduling the caller's own work among the operations on arrays.

use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use mxide_engine::{Access, Completion, Size};
use mxide_tensor::lock;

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
        self.1.inspect(|delete| call_back(|| unsafe { delete(self.0.get()) }));
    }
}

/// Work that has started.
struct Pending {
    completion: Completion,
    _arrays: Vec<Array>,
    _parameter: Arc<Parameter>,
}

type PendingCell = Mutex<Option<Pending>>;

impl Handle for PendingCell {
    const KIND: &str = "completion";
}

/// `param` is a handle, so that completing twice does no harm.
extern "C" fn complete(_engine: *mut c_void, param: *mut c_void, error: *const c_void) {
    let Ok(Some(cell)) = take::<PendingCell>(param) else { return };
    let Some(pending) = lock(&cell).take() else { return };
    let outcome = if error.is_null() { Ok(()) } else { Err(error!("a function pushed to the engine failed")) };
    pending.completion.finish(outcome);
}

pub enum Function {
    Sync(EngineSyncFunc),
    Async(EngineAsyncFunc),
}

/// A function of the caller's, with its parameter.
pub struct Work {
    function: Function,
    parameter: Arc<Parameter>,
    device: Result<Device>,
}

impl Work {
    /// # Safety
    /// The function and the deleter stay callable with the parameter, and the context is null or two ints.
    pub unsafe fn new(
        function: Function,
        parameter: *mut c_void,
        deleter: EngineFuncParamDeleter,
        context: ContextHandle,
    ) -> Self {
        // SAFETY: the caller's.
        let device = unsafe { item(context.cast::<[c_int; 2]>()) }.and_then(|[kind, id]| Device::new(kind, id));
        Self { function, parameter: Arc::new(Parameter(Opaque::new(parameter), deleter)), device }
    }

    /// With `is_urgent`, it runs on this thread if its arrays are free.
    pub fn push(self, reads: &[NDArrayHandle], writes: &[NDArrayHandle], is_urgent: bool) -> Result<()> {
        let Self { function, parameter, device } = self;
        ensure!(matches!(function, Function::Sync(Some(_)) | Function::Async(Some(_))), "the function is null");
        let device = available(device?)?;
        let (reads, writes) = (arrays(reads)?, arrays(writes)?);
        let access = Access::new(reads.iter().map(Array::var), writes.iter().map(Array::var));
        let size = if is_urgent { Size::Small } else { Size::Large };
        mxide_engine::push_async(access, size, move |completion| {
            let pending = Pending { completion, _arrays: [reads, writes].concat(), _parameter: parameter.clone() };
            let pending = register(PendingCell::new(Some(pending)));
            let mut context =
                RunContext { device: [device.kind(), device.id()], streams: [null_mut(); 2], is_bulk: false };
            let context = (&raw mut context).cast();
            match function {
                Function::Async(run) => {
                    let mut on_complete = OnComplete { callback: complete, engine: null_mut(), param: pending };
                    run.inspect(|run| {
                        // SAFETY: `new` was promised that it is callable, and it gets what the header promises it.
                        call_back(|| unsafe { run(context, (&raw mut on_complete).cast(), parameter.0.get()) })
                    });
                }
                Function::Sync(run) => {
                    // SAFETY: as above.
                    run.inspect(|run| call_back(|| unsafe { run(context, parameter.0.get()) }));
                    complete(null_mut(), pending, null());
                }
            }
        })
    }

    /// No function hands out an engine variable, so none can be passed.
    pub fn push_with_variables(self, counts: [c_int; 2], is_urgent: bool) -> Result<()> {
        ensure!(
            counts == [0, 0],
            "{counts:?} engine variables were passed, but there are none; pass arrays to the ND form"
        );
        self.push(&[], &[], is_urgent)
    }
}
