//! The memory that an array and its views share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mxide_engine::Var;
use mxide_tensor::{Buffer, Device, Result};

use crate::profiler::Allocation;

static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

pub struct Storage {
    pub var: Var,
    pub device: Device,
    pub len: usize,
    /// Allocated on first use, so that queued operations hold no memory. The engine keeps the lock uncontended.
    memory: OnceLock<(RwLock<Buffer>, Option<Allocation>)>,
    /// Unique among all storages, and new after every write.
    version: AtomicU64,
    /// Whether the memory's address is known outside, so that it can change unseen.
    is_exposed: AtomicBool,
}

impl Storage {
    pub fn new(len: usize, device: Device) -> Self {
        let version = (LAST_VERSION.fetch_add(1, Relaxed) + 1).into();
        Self {
            var: Var::default(),
            device,
            len,
            memory: OnceLock::new(),
            version,
            is_exposed: device.is_shared().into(),
        }
    }

    pub fn holding(buffer: Buffer, device: Device) -> Self {
        let storage = Self::new(buffer.len(), device);
        storage.adopt(buffer);
        storage
    }

    fn adopt(&self, buffer: Buffer) -> &RwLock<Buffer> {
        &self.memory.get_or_init(|| (buffer.into(), Allocation::track(self.device, || self.len))).0
    }

    fn memory(&self, allocate: fn(usize) -> Result<Buffer>) -> Result<&RwLock<Buffer>> {
        let allocate = if self.device.is_shared() { Buffer::shared } else { allocate };
        match self.memory.get() {
            Some((memory, _)) => Ok(memory),
            None => allocate(self.len).map(|buffer| self.adopt(buffer)),
        }
    }

    pub fn read(&self) -> Result<RwLockReadGuard<'_, Buffer>> {
        Ok(self.memory(Buffer::zeroed)?.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// `overwritten` is how many bytes the caller is about to set; unless that is all, fresh memory is cleared.
    pub fn write(&self, overwritten: usize) -> Result<RwLockWriteGuard<'_, Buffer>> {
        let memory = self.memory(if overwritten == self.len { Buffer::new } else { Buffer::zeroed })?;
        self.version.store(LAST_VERSION.fetch_add(1, Relaxed) + 1, Relaxed);
        Ok(memory.write().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn version(&self) -> Option<u64> {
        (!self.is_exposed.load(Relaxed)).then(|| self.version.load(Relaxed))
    }

    pub fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
    }
}
