//! Windows: a section without a name, which lasts as long as any handle of it.
//!
//! A ticket is one more handle in the process that gave it. Whoever opens the ticket takes that handle away, so the
//! giver must still be running then.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, IntoRawHandle, OwnedHandle};
use std::ptr::{NonNull, null, null_mut, without_provenance_mut};

use windows_sys::Win32::Foundation::{
    DUPLICATE_CLOSE_SOURCE, DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE, INVALID_HANDLE_VALUE,
};
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_WRITE, MEMORY_BASIC_INFORMATION, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile,
    PAGE_READWRITE, UnmapViewOfFile, VirtualQuery,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcess, PROCESS_DUP_HANDLE};

use super::{Ticket, check_len};

pub struct Memory {
    start: NonNull<u8>,
    section: OwnedHandle,
}

// SAFETY: a view belongs to the process, not to a thread.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` gives out nothing but its address and its number.
unsafe impl Sync for Memory {}

/// Only the low 32 bits of a handle count, so it fits an id.
fn handle_of(id: i32) -> HANDLE {
    without_provenance_mut(id as usize)
}

/// # Safety
/// The handle is new, or null from a call that has just failed.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// This process's own copy of a handle that `process` has.
fn duplicate(process: HANDLE, id: i32) -> io::Result<OwnedHandle> {
    let mut copy = null_mut();
    // SAFETY: the system checks both handles, and leaves them open.
    unsafe {
        DuplicateHandle(process, handle_of(id), GetCurrentProcess(), &mut copy, 0, 0, DUPLICATE_SAME_ACCESS);
        owned(copy)
    }
}

impl Memory {
    /// Zeros, aligned to a cache line.
    pub fn new(len: usize) -> io::Result<Self> {
        // A section cannot be empty.
        let len = len.max(1);
        let (high, low) = ((len >> 32) as u32, len as u32);
        // SAFETY: the call makes a new handle. The invalid one asks for memory rather than a file.
        Self::map(unsafe {
            owned(CreateFileMappingW(INVALID_HANDLE_VALUE, null(), PAGE_READWRITE, high, low, null()))
        }?)
    }

    /// # Safety
    /// The ticket is the caller's to use up.
    pub unsafe fn open(ticket: Ticket, len: usize) -> io::Result<Self> {
        // SAFETY: the call makes a new handle.
        let giver = unsafe { owned(OpenProcess(PROCESS_DUP_HANDLE, 0, ticket.process as u32)) }?;
        let giver = giver.as_raw_handle();
        // Mapping comes first, so that a wrong id closes nothing.
        let memory = Self::map(duplicate(giver, ticket.id)?)?;
        check_len(memory.len(), len)?;
        // SAFETY: the giver made this handle for the ticket alone.
        unsafe { DuplicateHandle(giver, handle_of(ticket.id), null_mut(), null_mut(), 0, 0, DUPLICATE_CLOSE_SOURCE) };
        Ok(memory)
    }

    fn map(section: OwnedHandle) -> io::Result<Self> {
        // SAFETY: the system chooses the address, and checks that the handle is a section's.
        let view = unsafe { MapViewOfFile(section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, 0) };
        let start = NonNull::new(view.Value.cast()).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { start, section })
    }

    /// In whole pages.
    fn len(&self) -> usize {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: it writes no more than the size that it is given.
        unsafe { VirtualQuery(self.start.as_ptr().cast(), &mut region, size_of_val(&region)) };
        region.RegionSize
    }

    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// This process's number for the memory, from which [`ticket`] makes a ticket.
    pub fn id(&self) -> i32 {
        self.section.as_raw_handle().addr() as i32
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `map` made this view, and its owner is going.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.start.as_ptr().cast() }) };
    }
}

/// # Safety
/// The id is that of a [`Memory`] that is alive.
pub unsafe fn ticket(id: i32) -> io::Result<Ticket> {
    // SAFETY: it gives a constant, which need not be closed.
    let spare = duplicate(unsafe { GetCurrentProcess() }, id)?;
    Ok(Ticket::from_here(spare.into_raw_handle().addr() as i32))
}

#[cfg(test)]
super::test_tickets!();
