//! Sharing an array's memory with other processes.

use std::cell::RefCell;

pub use mxide_sys::shared::Ticket;
use mxide_tensor::{Buffer, Spec};

use crate::boundary::prelude::*;
use crate::dlpack::foreign_array;

thread_local! {
    /// This thread's last copies for sharing, the newest first. Their descriptors are open while they are here.
    static COPIES: RefCell<[Option<Array>; 2]> = RefCell::default();
}

/// What another process needs to map the array's memory, or a copy if that is not shared.
pub fn ticket(array: &Array) -> Result<Ticket> {
    let descriptor = descriptor(array.clone())?;
    // SAFETY: the memory belongs to the array, or to a copy that this thread keeps.
    Ok(unsafe { mxide_sys::shared::ticket(descriptor) }?)
}

fn descriptor(array: Array) -> Result<c_int> {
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
/// As for [`Buffer::from_ticket`].
pub unsafe fn open(ticket: Ticket, spec: Spec) -> Result<NDArrayHandle> {
    spec.check()?;
    // SAFETY: the caller's.
    let buffer = unsafe { Buffer::from_ticket(ticket, spec.bytes()) }?;
    foreign_array(spec, buffer, Device::SHARED).map(register_array)
}
