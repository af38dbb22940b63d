//! Binding a symbol to the caller's arrays, and running it.

use std::sync::Arc;
use std::time::Instant;

use mxide_runtime::{Binding, Monitor, Request, invoke_by_name};
pub use mxide_runtime::{Options, Placement};

use crate::boundary::prelude::*;

/// The caller's arrays, in the order of the symbol's inputs.
pub struct Bound<'a> {
    arguments: &'a [NDArrayHandle],
    gradients: &'a [NDArrayHandle],
    requests: &'a [u32],
    auxiliary: &'a [NDArrayHandle],
}

impl Bound<'_> {
    /// # Safety
    /// As for [`items`]. The gradients or their requests may be left out.
    pub unsafe fn read(
        count: u32,
        arguments: *const NDArrayHandle,
        gradients: *const NDArrayHandle,
        requests: *const u32,
        auxiliary_count: u32,
        auxiliary: *const NDArrayHandle,
    ) -> Result<Self> {
        // SAFETY: the caller's.
        unsafe {
            Ok(Self {
                arguments: items(arguments, count)?,
                gradients: optional_items(gradients, count)?,
                requests: optional_items(requests, count)?,
                auxiliary: items(auxiliary, auxiliary_count)?,
            })
        }
    }

    /// The executor shares its memory with `relative`, unless that is null.
    pub fn bind(self, handle: SymbolHandle, placement: Placement, relative: ExecutorHandle) -> Result<ExecutorHandle> {
        let mut arguments: Vec<_> =
            arrays(self.arguments)?.into_iter().map(|value| Binding { value, gradient: None }).collect();
        for ((argument, &gradient), &request) in arguments.iter_mut().zip(self.gradients).zip(self.requests) {
            if let Some(gradient) = lookup_optional::<NDArray>(gradient)? {
                argument.gradient = gradient.try_array().zip(Request::from_code(request)?);
            }
        }
        let mut executor = Executor::bind(&symbol(handle)?, placement, arguments, arrays(self.auxiliary)?)?;
        if let Some(relative) = lookup_optional::<Executor>(relative)? {
            executor.share_memory_with(&relative);
        }
        Ok(register(executor))
    }
}

/// The devices of the groups that `ctx_group` attributes name. One that is not there fails only when it is used.
///
/// # Safety
/// As for [`texts`] and [`items`].
pub unsafe fn groups<'a>(
    count: u32,
    names: *const *const c_char,
    kinds: *const c_int,
    ids: *const c_int,
) -> Result<Named<'a, Device>> {
    // SAFETY: the caller's.
    let (names, kinds, ids) = unsafe { (texts(names, count)?, items(kinds, count)?, items(ids, count)?) };
    let devices = kinds.iter().zip(ids).map(|(&kind, &id)| Device::new(kind, id));
    names.into_iter().zip(devices).map(|(name, device)| Ok((name, device?))).collect()
}

/// A head gradient that is null, empty or missing means ones.
pub fn backward(handle: ExecutorHandle, heads: &[NDArrayHandle], is_training: bool) -> Result<()> {
    let head = |&handle: &NDArrayHandle| {
        Ok(lookup_optional::<NDArray>(handle)?.and_then(|head| head.try_array()).map(NDArray::from))
    };
    let heads: Vec<_> = heads.iter().map(head).collect::<Result<_>>()?;
    lookup::<Executor>(handle)?.backward(&heads, is_training)
}

/// # Safety
/// The callback stays callable, with its context, while it is set.
pub unsafe fn monitor(callback: ExecutorMonitorCallback, context: *mut c_void, sees_inputs: bool) -> Option<Monitor> {
    let (callback, context) = (callback?, Opaque::new(context));
    // SAFETY: the caller's.
    let show = move |name: &str, _: &str, array| unsafe {
        call_back(|| callback(c_string(name).as_ptr(), register::<NDArray>(array), context.get()))
    };
    Some(Monitor { callback: Arc::new(show), sees_inputs, sees_variables: true })
}

/// Starts a forward pass, and has another thread call `complete` with copies of its outputs, or with its error, and the
/// seconds since now.
pub fn forward_then(
    executor: &Executor,
    is_training: bool,
    complete: impl FnOnce(Result<Vec<NDArray>>, f64) + Send + 'static,
) -> Result<()> {
    let start = Instant::now();
    executor.forward(is_training)?;
    // A later pass may overwrite the outputs before the callback has read them.
    let copy = |output| Ok(invoke_by_name("_copy", &[], &[output], &[])?.remove(0));
    let copies: Vec<NDArray> = executor.outputs().iter().map(copy).collect::<Result<_>>()?;
    let wait = move || {
        // Each is waited for, so that no error is left to surface elsewhere.
        let outcomes: Vec<_> = copies.iter().map(|copy| copy.array()?.wait_to_read()).collect();
        let outputs = outcomes.into_iter().collect::<Result<()>>().map(|()| copies);
        call_back(|| complete(outputs, start.elapsed().as_secs_f64()));
    };
    std::thread::Builder::new().name("mxide-completion".into()).spawn(wait)?;
    Ok(())
}
