//! The memory that an array and its views share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mxide_cuda::{GpuBuffer, Session, View};
use mxide_engine::Var;
use mxide_tensor::{Buffer, DType, Device, Format, Result, SparseTensor, Spec, ensure, error};

use crate::profiler::Allocation;

static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

pub struct Storage {
    pub var: Var,
    pub device: Device,
    pub len: usize,
    /// Allocated on first use, so that queued operations hold no memory. The engine keeps the lock uncontended.
    memory: OnceLock<(RwLock<Buffer>, Option<Allocation>)>,
    /// What an array on a GPU has instead.
    gpu_memory: OnceLock<Box<(GpuBuffer, Option<Allocation>)>>,
    pub format: Format,
    /// What a sparse array has instead of `memory`.
    sparse: Option<Box<RwLock<SparseTensor>>>,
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
            gpu_memory: OnceLock::new(),
            format: Format::Dense,
            sparse: None,
            version,
            is_exposed: device.is_shared().into(),
        }
    }

    pub fn holding(buffer: Buffer, device: Device) -> Self {
        let storage = Self::new(buffer.len(), device);
        storage.adopt(buffer);
        storage
    }

    pub fn holding_on_gpu(buffer: GpuBuffer, len: usize, device: Device) -> Self {
        Self { gpu_memory: Box::new((buffer, None)).into(), ..Self::new(len, device) }
    }

    /// As with [`write`](Self::write), fresh memory is cleared unless all of it is about to be `overwritten`.
    pub fn gpu_address(&self, gpu: &Session, overwritten: usize) -> Result<u64> {
        if let Some(memory) = self.gpu_memory.get() {
            return Ok(memory.0.address);
        }
        let buffer = gpu.allocate(self.len)?;
        if overwritten != self.len {
            gpu.clear(&View::at(buffer.address, &Spec::new([self.len], DType::U8)))?;
        }
        Ok(self.gpu_memory.get_or_init(|| Box::new((buffer, Allocation::track(self.device, || self.len)))).0.address)
    }

    pub fn sparse(tensor: SparseTensor, device: Device) -> Self {
        Self { format: tensor.format(), sparse: Some(Box::new(tensor.into())), ..Self::new(0, device) }
    }

    pub fn read_sparse(&self) -> Option<RwLockReadGuard<'_, SparseTensor>> {
        self.sparse.as_ref().map(|sparse| sparse.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write_sparse(&self) -> Result<RwLockWriteGuard<'_, SparseTensor>> {
        let sparse = self.sparse.as_ref().ok_or_else(|| error!("the array is dense, not sparse"))?;
        Ok(sparse.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Makes a buffer the memory, or hands it back if there is memory already or it has to be shared.
    pub fn start_with(&self, buffer: Buffer) -> Result<(), Buffer> {
        if self.memory.get().is_some() || self.device.is_shared() {
            return Err(buffer);
        }
        self.adopt(buffer);
        Ok(())
    }

    fn adopt(&self, buffer: Buffer) -> &RwLock<Buffer> {
        &self.memory.get_or_init(|| (buffer.into(), Allocation::track(self.device, || self.len))).0
    }

    fn memory(&self, allocate: fn(usize) -> Result<Buffer>) -> Result<&RwLock<Buffer>> {
        if let Some((memory, _)) = self.memory.get() {
            return Ok(memory);
        }
        ensure!(!self.device.is_gpu(), "the array is on {}, but this needs it on the CPU", self.device);
        let buffer = match self.device {
            device if device.is_shared() => Buffer::shared(self.len)?,
            device if device.is_pinned() => {
                let mut buffer = mxide_cuda::pinned(self.len)?;
                buffer.fill(0);
                buffer
            }
            _ => allocate(self.len)?,
        };
        Ok(self.adopt(buffer))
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
