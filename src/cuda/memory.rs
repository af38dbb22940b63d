//! Pools of a GPU's memory and of pinned host memory. The driver's own calls would wait for the GPU each time.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex};

use cudarc::driver::sys::{self, CUresult};
use mxide_tensor::{Buffer, Device, Result, bail, error, lock};
use rustc_hash::FxHashMap;

use crate::driver::{call, fetch};
use crate::{Gpu, Session};

/// The most idle pinned memory, which the rest of the system cannot use.
const MOST_IDLE_PINNED: usize = 1 << 30;

/// The addresses of idle blocks, by their size.
#[derive(Default)]
pub struct Pool(Mutex<FxHashMap<usize, Vec<u64>>>);

/// Eight sizes for each power of two, so that at most an eighth is wasted.
pub fn block_size(len: usize) -> usize {
    len.checked_next_multiple_of(512.max(1 << len.max(8).ilog2() >> 3)).unwrap_or(len).max(512)
}

impl Pool {
    fn take(&self, size: usize) -> Option<u64> {
        lock(&self.0).get_mut(&size)?.pop()
    }

    fn put(&self, size: usize, address: u64) {
        lock(&self.0).entry(size).or_default().push(address);
    }

    fn idle_bytes(&self) -> usize {
        lock(&self.0).iter().map(|(size, blocks)| size * blocks.len()).sum()
    }
}

pub struct GpuBuffer {
    gpu: &'static Gpu,
    pub address: u64,
    pub(crate) size: usize,
    foreign_owner: Option<Box<dyn Any + Send + Sync>>,
}

impl GpuBuffer {
    /// # Safety
    /// The address is of this GPU's memory, and stays valid while `owner` lives.
    pub unsafe fn from_foreign(gpu: &'static Gpu, address: u64, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { gpu, address, size: 0, foreign_owner: Some(owner) }
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        match self.foreign_owner {
            // Its owner may use it again on another stream.
            Some(_) => drop(self.gpu.synchronize()),
            None if self.gpu.process == std::process::id() => self.gpu.pool.put(self.size, self.address),
            None => {}
        }
    }
}

impl Session<'_> {
    /// Memory with arbitrary contents.
    pub fn allocate(&self, len: usize) -> Result<GpuBuffer> {
        let (gpu, size) = (self.gpu, block_size(len));
        let fresh = || {
            let mut address = 0;
            // SAFETY: the address is writable.
            match unsafe { sys::cuMemAlloc_v2(&mut address, size) } {
                CUresult::CUDA_SUCCESS => Ok(Some(address)),
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
                status => Err(error!("cuMemAlloc failed with {status:?}")),
            }
        };
        let mut address = gpu.pool.take(size).map_or_else(fresh, |address| Ok(Some(address)))?;
        if address.is_none() && !self.is_capturing() {
            self.empty_pool()?;
            address = fresh()?;
        }
        let Some(address) = address else {
            let [free, total] = gpu.memory()?;
            bail!("out of memory on {}: {len} bytes are needed, and {free} of {total} are free", gpu.device);
        };
        Ok(GpuBuffer { gpu, address, size, foreign_owner: None })
    }

    /// Returns idle memory to the driver.
    pub fn empty_pool(&self) -> Result<()> {
        self.wait()?;
        let idle = std::mem::take(&mut *lock(&self.gpu.pool.0));
        // SAFETY: the blocks are the driver's, and the stream is done with them.
        idle.into_values().flatten().try_for_each(|address| unsafe { call!(sys::cuMemFree_v2(address)) })
    }
}

static PINNED: LazyLock<Pool> = LazyLock::new(Pool::default);

struct Pinned(&'static Gpu, usize, u64);

impl Drop for Pinned {
    fn drop(&mut self) {
        let Ok(_entered) = self.0.enter() else { return };
        if PINNED.idle_bytes() + self.1 <= MOST_IDLE_PINNED {
            return PINNED.put(self.1, self.2);
        }
        // SAFETY: it is the driver's, and every copy waits for its end.
        unsafe { sys::cuMemFreeHost(self.2 as *mut _) };
    }
}

/// Host memory with arbitrary contents that GPUs copy at full speed, or ordinary memory if that cannot be had.
pub fn pinned(len: usize) -> Result<Buffer> {
    let allocate = || {
        let (gpu, size) = (Gpu::get(Device::GPU)?, block_size(len));
        let _entered = gpu.enter()?;
        // SAFETY: the block has `size` initialised bytes and a page's alignment, and its owner keeps it.
        unsafe {
            let fresh = || {
                let start = fetch(|out| call!(sys::cuMemHostAlloc(out, size, sys::CU_MEMHOSTALLOC_PORTABLE)))?;
                start.cast::<u8>().write_bytes(0, size);
                Ok(start as u64)
            };
            let address: Result<u64> = PINNED.take(size).map_or_else(fresh, Ok);
            let owner = Pinned(gpu, size, address?);
            let start = NonNull::new(owner.2 as *mut u8).ok_or_else(|| error!("pinned memory is null"))?;
            Ok(Buffer::from_foreign(start, len, Box::new(owner)))
        }
    };
    allocate().or_else(|_: mxide_tensor::Error| Buffer::new(len))
}
