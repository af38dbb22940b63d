//! A pool of each GPU's memory. The driver's own calls would wait for the GPU each time.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use mxide_tensor::{Dependents, Result, bail, lock};
use rustc_hash::FxHashMap;

use crate::api::cuda::{self, CUresult};
use crate::api::{Status, call, status};
use crate::settings::RESERVE_PERCENT;
use crate::{Gpu, Session};

/// Eight sizes for each power of two, so that at most an eighth is wasted.
pub fn block_size(len: usize) -> usize {
    len.checked_next_multiple_of(512.max(1 << len.max(8).ilog2() >> 3)).unwrap_or(len).max(512)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub address: u64,
    pub size: usize,
}

#[derive(Default)]
pub struct Pool {
    /// The addresses of idle blocks, by their size.
    idle: Mutex<FxHashMap<usize, BTreeSet<u64>>>,
    generation: AtomicU64,
}

impl Pool {
    /// The lowest address, whatever the order of freeing was. A loop then soon repeats its addresses, as graphs need.
    fn take(&self, size: usize) -> Option<u64> {
        lock(&self.idle).get_mut(&size)?.pop_first()
    }

    fn put(&self, extent: Extent) {
        lock(&self.idle).entry(extent.size).or_default().insert(extent.address);
    }

    fn is_empty(&self) -> bool {
        lock(&self.idle).values().all(BTreeSet::is_empty)
    }

    /// How often it has returned memory to the driver. Within one generation, an address names one allocation.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    pub fn has_idle(&self, extents: &[Extent]) -> bool {
        let idle = lock(&self.idle);
        extents.iter().all(|extent| idle.get(&extent.size).is_some_and(|addresses| addresses.contains(&extent.address)))
    }
}

/// Memory of a GPU, which is valid for as long as this lives.
pub struct Block {
    pub gpu: &'static Gpu,
    pub extent: Extent,
    /// What was derived from its present contents.
    pub dependents: Dependents,
    foreign_owner: Option<Box<dyn Any + Send + Sync>>,
    /// 0 for the pool's memory. Each loan of foreign memory has its own number, since the owner may free that memory
    /// afterwards and get the same address again.
    pub loan: u64,
}

impl Block {
    /// # Safety
    /// The extent is of this GPU's memory, and stays valid while `owner` lives.
    pub unsafe fn foreign(gpu: &'static Gpu, extent: Extent, owner: Box<dyn Any + Send + Sync>) -> Self {
        static NEXT_LOAN: AtomicU64 = AtomicU64::new(1);
        let loan = NEXT_LOAN.fetch_add(1, Ordering::Relaxed);
        Self { gpu, extent, dependents: Dependents::default(), foreign_owner: Some(owner), loan }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.foreign_owner {
            // Its owner may use it again on another stream.
            Some(_) => drop(self.gpu.wait()),
            None if self.gpu.is_ours() => self.gpu.pool.put(self.extent),
            None => {}
        }
    }
}

impl Session {
    /// At least `len` bytes, with arbitrary contents.
    pub(crate) fn allocate(&self, len: usize) -> Result<Block> {
        let size = block_size(len);
        let address = match self.gpu.pool.take(size) {
            Some(address) => address,
            None => self.allocate_fresh(size)?,
        };
        let extent = Extent { address, size };
        Ok(Block { gpu: self.gpu, extent, dependents: Dependents::default(), foreign_owner: None, loan: 0 })
    }

    fn allocate_fresh(&self, size: usize) -> Result<u64> {
        let [free, total] = self.gpu.memory()?;
        // cuDNN, cuBLAS and the driver allocate for themselves, and cannot ask the pool to make room.
        if free.saturating_sub(size) < total / 100 * *RESERVE_PERCENT {
            self.make_room()?;
        }
        loop {
            let mut address = 0;
            // SAFETY: the address is writable.
            let status = unsafe { status!(cuda::cuMemAlloc_v2(&mut address, size)) }?;
            if status != CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status {
                return cuda::LIBRARY.check("cuMemAlloc", status).map(|()| address);
            }
            if !self.make_room()? {
                let [free, total] = self.gpu.memory()?;
                bail!("out of memory on {}: {size} bytes are needed, and {free} of {total} are free", self.gpu.device);
            }
        }
    }

    /// Says whether it freed anything. A graph that is being captured counts on the idle blocks.
    fn make_room(&self) -> Result<bool> {
        if self.is_capturing() || self.gpu.pool.is_empty() {
            return Ok(false);
        }
        self.empty_pool().map(|()| true)
    }

    /// Returns idle memory to the driver.
    pub fn empty_pool(&self) -> Result<()> {
        assert!(!self.is_capturing());
        let pool = &self.gpu.pool;
        let idle: Vec<_> = std::mem::take(&mut *lock(&pool.idle)).into_values().flatten().collect();
        if !idle.is_empty() {
            pool.generation.fetch_add(1, Ordering::Relaxed);
        }
        self.gpu.wait()?;
        // SAFETY: the blocks are the driver's, no view has them, and the stream is done with them.
        idle.into_iter().try_for_each(|address| unsafe { call!(cuda::cuMemFree_v2(address)) })
    }
}
