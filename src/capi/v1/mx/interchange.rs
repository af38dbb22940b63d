//! Sharing an array's memory with other libraries (DLPack) and with other processes.

use mxide_capi_core::dlpack::{self, Unversioned};
use mxide_capi_core::{arrays, shared_memory};

use crate::prelude::*;

/// Lends an array out as a `DLManagedTensor`, whose deleter the receiver calls. Wait for the array first. A sparse
/// array lends a copy of its values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayToDLPack(handle: NDArrayHandle, out_dlpack: *mut DLManagedTensorHandle) -> c_int {
    let out = HandleOut::new(out_dlpack);
    guard(|| out.set(dlpack::lend::<Unversioned>(array(handle)?)?))
}

/// Makes an array of a `DLManagedTensor`'s memory, and calls its deleter when that is no longer used. Elements that
/// are not aligned or not in row-major order are copied, but refused on a GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPack(dlpack: DLManagedTensorHandle, out_handle: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out_handle);
    guard(|| out.set(register_array(dlpack::borrow::<Unversioned>(dlpack, false)?)))
}

/// As `MXNDArrayFromDLPack`. With `transient_handle` the struct is copied, so that the caller may free it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPackEx(
    dlpack: DLManagedTensorHandle,
    transient_handle: bool,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out_handle);
    guard(|| out.set(register_array(dlpack::borrow::<Unversioned>(dlpack, transient_handle)?)))
}

/// Calls a `DLManagedTensor`'s deleter, if it has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCallDLPackDeleter(dlpack: DLManagedTensorHandle) -> c_int {
    dlpack::delete::<Unversioned>(dlpack);
    0
}

/// Gets this process's id, and a file descriptor for an array's memory, which stays open as long as the array. An array
/// that is not on the `cpu_shared` device is copied, and then the descriptor lasts until this thread asks for another.
///
/// On Windows and macOS the id is no descriptor. It keeps the memory until the pair has been opened, once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetSharedMemHandle(
    handle: NDArrayHandle,
    shared_pid: *mut c_int,
    shared_id: *mut c_int,
) -> c_int {
    let process = Out::new(shared_pid);
    let id = Out::new(shared_id);
    guard(|| {
        let ticket = shared_memory::ticket(&array(handle)?)?;
        id.set(ticket.id)?;
        process.set(ticket.process)
    })
}

/// Makes an array of the memory behind this process's copy of such a descriptor, which the array closes. On
/// Windows and macOS, it takes the pair as the other process got it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMem(
    shared_pid: c_int,
    shared_id: c_int,
    shape: *const u32,
    ndim: u32,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    let ticket = shared_memory::Ticket { process: shared_pid, id: shared_id };
    guard(|| out.set(shared_memory::open(ticket, arrays::spec_of(items(shape, ndim)?, dtype)?)?))
}

/// As `MXNDArrayCreateFromSharedMem`, with signed dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMemEx(
    shared_pid: c_int,
    shared_id: c_int,
    shape: *const c_int,
    ndim: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    let ticket = shared_memory::Ticket { process: shared_pid, id: shared_id };
    guard(|| out.set(shared_memory::open(ticket, arrays::spec_of(items(shape, ndim)?, dtype)?)?))
}
