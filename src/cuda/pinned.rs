//! Host memory that a GPU copies by itself, while the host goes on.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use mxide_tensor::{Buffer, Result, error, lock};

use crate::api::{call, cuda, fetch};
use crate::event::Event;
use crate::memory::block_size;
use crate::{Gpu, Session, View};

/// The rest of the system cannot use pinned memory.
const MOST_IDLE_BYTES: usize = 1 << 30;

/// A block that no one owns, though a GPU may still be reading it.
struct Idle {
    address: usize,
    uploads: Vec<Event>,
}

/// By their size, oldest first.
static IDLE: Mutex<BTreeMap<usize, VecDeque<Idle>>> = Mutex::new(BTreeMap::new());

fn take_idle(size: usize) -> Option<usize> {
    let mut idle = lock(&IDLE);
    let blocks = idle.get_mut(&size)?;
    if !blocks.front()?.uploads.iter().all(Event::has_happened) {
        return None;
    }
    blocks.pop_front().map(|block| block.address)
}

pub struct Pinned {
    gpu: &'static Gpu,
    address: usize,
    size: usize,
    /// The end of each GPU's latest copy from it.
    uploads: Mutex<Vec<Event>>,
}

impl Pinned {
    /// Memory with arbitrary contents, and a handle by which to upload it.
    pub fn allocate(gpu: &'static Gpu, len: usize) -> Result<(Buffer, Arc<Self>)> {
        let _entered = gpu.enter()?;
        let size = block_size(len);
        let address = match take_idle(size) {
            Some(address) => address,
            // SAFETY: it writes the address of `size` writable bytes through its only pointer.
            None => unsafe {
                let start = fetch(|out| call!(cuda::cuMemHostAlloc(out, size, cuda::CU_MEMHOSTALLOC_PORTABLE)))?;
                start.cast::<u8>().write_bytes(0, size);
                start as usize
            },
        };
        let pinned = Arc::new(Self { gpu, address, size, uploads: Mutex::default() });
        let start = NonNull::new(address as *mut u8).ok_or_else(|| error!("pinned memory is null"))?;
        // SAFETY: the block has at least `len` initialised bytes and a page's alignment. This is its only buffer until
        // the owner is dropped.
        Ok((unsafe { Buffer::from_foreign(start, len, Box::new(pinned.clone())) }, pinned))
    }

    /// Whoever writes to the memory calls this first, or an upload might get the new values.
    pub fn wait_for_uploads(&self) -> Result<()> {
        lock(&self.uploads).drain(..).filter(|upload| upload.gpu().is_ours()).try_for_each(|upload| upload.wait())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Ok(_entered) = self.gpu.enter() else { return };
        let mut idle = lock(&IDLE);
        let idle_bytes: usize = idle.iter().map(|(size, blocks)| size * blocks.len()).sum();
        if idle_bytes + self.size <= MOST_IDLE_BYTES {
            let uploads = std::mem::take(&mut *lock(&self.uploads));
            idle.entry(self.size).or_default().push_back(Idle { address: self.address, uploads });
            return;
        }
        drop(idle);
        // SAFETY: the block is the driver's, its buffer is gone, and no GPU reads it any more.
        let _ = self.wait_for_uploads().and_then(|()| unsafe { call!(cuda::cuMemFreeHost(self.address as *mut _)) });
    }
}

impl Session {
    /// Queues a copy to a dense view of the bytes from `offset` on.
    pub fn write_pinned(&self, source: &Pinned, offset: usize, target: &View) -> Result<()> {
        assert!(target.is_dense() && offset.saturating_add(target.bytes()) <= source.size);
        self.involve_host()?;
        if target.bytes() == 0 {
            return Ok(());
        }
        let from = (source.address + offset) as *const c_void;
        // SAFETY: both sides have that many bytes. The source is neither freed nor reused before the event below.
        unsafe { call!(cuda::cuMemcpyHtoDAsync_v2(self.address(target), from, target.bytes(), self.stream())) }?;
        let end = Event::record(self.gpu).inspect_err(|_| drop(self.gpu.wait()))?;
        let mut uploads = lock(&source.uploads);
        uploads.retain(|earlier| !std::ptr::eq(earlier.gpu(), self.gpu));
        uploads.push(end);
        Ok(())
    }
}
