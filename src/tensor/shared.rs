//! Memory that other processes map through a file descriptor, as data loaders' workers do.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;

use crate::{Buffer, Error, Result, ensure};

struct Mapping {
    address: usize,
    len: usize,
    file: File,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `map` made this mapping, and its buffer is gone.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}

fn last_error() -> Error {
    Error::from(std::io::Error::last_os_error()).within("cannot share memory")
}

impl Buffer {
    /// Zeros that can be shared.
    pub fn shared(len: usize) -> Result<Self> {
        // SAFETY: the name is a valid string. It is a raw call since glibc has a function for it only from 2.27.
        let descriptor = unsafe { libc::syscall(libc::SYS_memfd_create, c"mxide".as_ptr(), libc::MFD_CLOEXEC) } as i32;
        ensure!(descriptor >= 0, "{}", last_error());
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(len as u64)?;
        map(file, len)
    }

    /// Maps what another process shared.
    ///
    /// # Safety
    /// Nothing else closes the descriptor, unless this fails because it is not open.
    pub unsafe fn from_descriptor(descriptor: i32, len: usize) -> Result<Self> {
        // SAFETY: this only asks whether it is open.
        ensure!(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } != -1, "the descriptor {descriptor} is not open");
        // SAFETY: the caller's.
        let file = unsafe { File::from_raw_fd(descriptor) };
        let held = file.metadata()?.len();
        ensure!(held >= len as u64, "the shared memory holds {held} bytes, but the array needs {len}");
        map(file, len)
    }

    pub fn descriptor(&self) -> Option<i32> {
        Some(self.foreign_owner.as_ref()?.downcast_ref::<Mapping>()?.file.as_raw_fd())
    }
}

fn map(file: File, len: usize) -> Result<Buffer> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping of a file that is at least this long, or of nothing that will be read.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), len.max(1), access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED).ok_or_else(last_error)?;
    let mapping = Mapping { address: start.as_ptr().expose_provenance(), len: len.max(1), file };
    // SAFETY: the mapping is page-aligned, and lasts until it is dropped.
    Ok(unsafe { Buffer::from_foreign(start.cast(), len, Box::new(mapping)) })
}
