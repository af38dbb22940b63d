//! Linux: a file without a name, which lasts as long as any descriptor of it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Ticket, check_len};

pub struct Memory {
    mapping: MmapRaw,
    file: File,
}

impl Memory {
    /// Zeros, aligned to a cache line.
    pub fn new(len: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(c"mxide", MemfdFlags::CLOEXEC)?);
        file.set_len(len as u64)?;
        Self::map(file, len)
    }

    /// # Safety
    /// The ticket is the caller's to use up: nothing else closes its descriptor, unless that is not open.
    pub unsafe fn open(ticket: Ticket, len: usize) -> io::Result<Self> {
        let descriptor = ticket.id;
        // SAFETY: this only asks whether it is open.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == -1 {
            return Err(io::Error::other(format!("the descriptor {descriptor} is not open")));
        }
        // SAFETY: the caller's.
        let file = unsafe { File::from_raw_fd(descriptor) };
        check_len(file.metadata()?.len() as usize, len)?;
        Self::map(file, len)
    }

    fn map(file: File, len: usize) -> io::Result<Self> {
        Ok(Self { mapping: MmapOptions::new().len(len).map_raw(&file)?, file })
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.mapping.as_mut_ptr()).expect("a mapping has an address")
    }

    /// This process's number for the memory, from which [`ticket`] makes a ticket.
    pub fn id(&self) -> i32 {
        self.file.as_raw_fd()
    }
}

/// # Safety
/// The id is that of a [`Memory`] that is alive.
pub unsafe fn ticket(id: i32) -> io::Result<Ticket> {
    Ok(Ticket::from_here(id))
}
