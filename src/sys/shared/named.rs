//! macOS: a POSIX object, found by its name.
//!
//! A name outlasts every process, so the object counts its holders: each mapping, and each ticket not yet opened. The
//! last holder removes the name.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;
use rustix::shm::{self, Mode, OFlags};

use super::{Ticket, check_len};

/// The count comes first, on a cache line of its own.
const HEADER_LEN: usize = 128;

pub struct Memory {
    mapping: MmapRaw,
    id: i32,
    /// The process that was counted. A forked child has the mapping too, but was not.
    holder: u32,
}

fn name(id: i32) -> String {
    format!("/mxide-{id:08x}")
}

fn create() -> io::Result<(i32, File)> {
    loop {
        // A forked child has its parent's random state, so the process goes into the hash.
        let id = RandomState::new().hash_one(std::process::id()) as i32 & i32::MAX;
        match shm::open(name(id), OFlags::CREATE | OFlags::EXCL | OFlags::RDWR, Mode::RUSR | Mode::WUSR) {
            Err(Errno::EXIST) => continue,
            created => return Ok((id, created?.into())),
        }
    }
}

/// Maps the header and `len` more bytes of an object that exists.
fn map(id: i32, len: usize) -> io::Result<MmapRaw> {
    let file = File::from(shm::open(name(id), OFlags::RDWR, Mode::empty())?);
    let held = (file.metadata()?.len() as usize).checked_sub(HEADER_LEN).ok_or(io::ErrorKind::UnexpectedEof)?;
    check_len(held, len)?;
    MmapOptions::new().len(HEADER_LEN + len).map_raw(&file)
}

fn holders(mapping: &MmapRaw) -> &AtomicUsize {
    // SAFETY: every mapping starts with a header, on a page, and all processes use it only atomically.
    unsafe { AtomicUsize::from_ptr(mapping.as_mut_ptr().cast()) }
}

impl Memory {
    /// Zeros, aligned to a cache line.
    pub fn new(len: usize) -> io::Result<Self> {
        let (id, file) = create()?;
        let mapped = file.set_len(len.saturating_add(HEADER_LEN) as u64).and_then(|()| map(id, len));
        let mapping = mapped.inspect_err(|_| _ = shm::unlink(name(id)))?;
        holders(&mapping).store(1, SeqCst);
        Ok(Self { mapping, id, holder: std::process::id() })
    }

    /// # Safety
    /// The ticket is the caller's to use up.
    pub unsafe fn open(ticket: Ticket, len: usize) -> io::Result<Self> {
        // The mapping takes the ticket's place in the count.
        Ok(Self { mapping: map(ticket.id, len)?, id: ticket.id, holder: std::process::id() })
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.mapping.as_mut_ptr().wrapping_add(HEADER_LEN)).expect("a mapping has an address")
    }

    /// This process's number for the memory, from which [`ticket`] makes a ticket.
    pub fn id(&self) -> i32 {
        self.id
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.holder != std::process::id() {
            return;
        }
        let was_last = holders(&self.mapping).fetch_sub(1, SeqCst) == 1;
        if was_last {
            let _ = shm::unlink(name(self.id));
        }
    }
}

/// # Safety
/// The id is that of a [`Memory`] that is alive.
pub unsafe fn ticket(id: i32) -> io::Result<Ticket> {
    holders(&map(id, 0)?).fetch_add(1, SeqCst);
    Ok(Ticket::from_here(id))
}

#[cfg(test)]
super::test_tickets!();
