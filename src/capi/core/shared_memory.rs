//! Sharing an array's memory with other processes.

use std::cell::RefCell;

use mxide_tensor::{Buffer, Spec};

use crate::boundary::prelude::*;
use crate::dlpack::foreign_array;

thread_local! {
    /// This thread's last copies for sharing, the newest first. Their descriptors are open while they are here.
    static COPIES: RefCell<[Option<Array>; 2]> = RefCell::default();
}

/// The file descriptor of the array's memory, or of a copy if that is not shared.
pub fn descriptor(array: Array) -> Result<c_int> {
    if let Some(descriptor) = array.descriptor()? {
        return Ok(descriptor);
    }
    let copy = Array::new(array.spec().clone(), Device::SHARED)?;
    mxide_runtime::invoke_by_name("_copy", &[], &[&array.into()], &[&copy.clone().into()])?;
    let descriptor = copy.descriptor()?.ok_or_else(|| error!("the array cannot be shared"))?;
    COPIES.with_borrow_mut(|[newer, older]| *older = newer.replace(copy));
    Ok(descriptor)
}

/// # Safety
/// As for [`Buffer::from_descriptor`].
pub unsafe fn open(descriptor: c_int, spec: Spec) -> Result<NDArrayHandle> {
    spec.check()?;
    // SAFETY: the caller's.
    let buffer = unsafe { Buffer::from_descriptor(descriptor, spec.bytes()) }?;
    foreign_array(spec, buffer, Device::SHARED).map(register_array)
}
