//! The memory that an array and its views share.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mxide_cuda::{Gpu, Pinned, Session, View};
use mxide_engine::Var;
use mxide_tensor::{Buffer, DType, Dependents, Device, Format, Result, SparseTensor, ensure, error, lock};

use crate::channels_last::Moved;
use crate::profiler::Allocation;
use crate::snapshot::Snapshots;

static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

struct HostMemory {
    /// The engine keeps the lock uncontended.
    buffer: RwLock<Buffer>,
    address: u64,
    /// The buffer's other handle, if GPUs can copy it by themselves.
    pinned: Option<Arc<Pinned>>,
    _tracked: Option<Allocation>,
}

struct GpuMemory {
    whole: View,
    _tracked: Option<Allocation>,
}

pub struct Storage {
    pub var: Var,
    pub device: Device,
    pub len: usize,
    /// Allocated on first use, so that queued operations hold no memory.
    memory: OnceLock<HostMemory>,
    /// The elements in another order, from which `memory` is filled when it is first used.
    moved: Mutex<Option<Arc<Moved>>>,
    /// What an array on a GPU has instead.
    gpu_memory: OnceLock<Box<GpuMemory>>,
    pub format: Format,
    /// What a sparse array has instead of `memory`.
    sparse: Option<Box<RwLock<SparseTensor>>>,
    /// Unique among all storages, and new after every write.
    version: AtomicU64,
    /// Whether the memory's address is known outside, so that it can change unseen.
    is_exposed: AtomicBool,
    pub snapshots: Snapshots,
    /// What was derived from this version.
    pub dependents: Dependents,
}

impl Storage {
    pub fn new(len: usize, device: Device) -> Self {
        let version = (LAST_VERSION.fetch_add(1, Relaxed) + 1).into();
        Self {
            var: Var::default(),
            device,
            len,
            memory: OnceLock::new(),
            moved: Mutex::default(),
            gpu_memory: OnceLock::new(),
            format: Format::Dense,
            sparse: None,
            version,
            is_exposed: device.is_shared().into(),
            snapshots: Snapshots::default(),
            dependents: Dependents::default(),
        }
    }

    pub fn holding(buffer: Buffer, device: Device) -> Self {
        let storage = Self::new(buffer.len(), device);
        storage.adopt(buffer, None);
        storage
    }

    /// Of memory that another library may write to.
    pub fn holding_on_gpu(whole: View, device: Device) -> Self {
        let storage = Self::new(whole.bytes(), device);
        Self { gpu_memory: Box::new(GpuMemory { whole, _tracked: None }).into(), is_exposed: true.into(), ..storage }
    }

    /// As with [`write`](Self::write), fresh memory is cleared unless all of it is about to be `overwritten`.
    pub fn on_gpu(&self, gpu: &Session, overwritten: usize) -> Result<&View> {
        if let Some(memory) = self.gpu_memory.get() {
            return Ok(&memory.whole);
        }
        let whole = gpu.temporary([self.len], DType::U8)?;
        if overwritten != self.len {
            gpu.clear(&whole)?;
        }
        let fresh = || Box::new(GpuMemory { whole, _tracked: Allocation::track(self.device, || self.len) });
        Ok(&self.gpu_memory.get_or_init(fresh).whole)
    }

    pub fn write_on_gpu(&self, gpu: &Session, overwritten: usize) -> Result<&View> {
        let whole = self.on_gpu(gpu, overwritten)?;
        whole.forget_derived();
        self.version.store(LAST_VERSION.fetch_add(1, Relaxed) + 1, Relaxed);
        Ok(whole)
    }

    /// The handle by which to upload it without waiting. Memory that can change unseen has none.
    pub fn pinned(&self) -> Option<&Pinned> {
        self.memory.get()?.pinned.as_deref().filter(|_| !self.is_exposed())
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
        let moved = lock(&self.moved);
        if moved.is_some() || !self.can_take_any_memory() {
            return Err(buffer);
        }
        self.adopt(buffer, None);
        Ok(())
    }

    /// Whether it holds zeros that take no memory yet.
    pub fn is_untouched(&self) -> bool {
        // In this order, since the moved elements go only after the memory has come.
        lock(&self.moved).is_none() && self.memory.get().is_none()
    }

    fn can_take_any_memory(&self) -> bool {
        self.memory.get().is_none() && !self.device.is_shared() && !self.snapshots.are_possible()
    }

    /// Sets all the elements of a storage that no operation has written yet.
    pub fn start_moved(&self, elements: Moved) -> Result<()> {
        let mut moved = lock(&self.moved);
        if self.can_take_any_memory() {
            *moved = Some(elements.into());
            return Ok(());
        }
        drop(moved);
        self.write(self.len)?.copy_from_slice(&elements.in_usual_order()?);
        Ok(())
    }

    pub fn moved(&self) -> Option<Arc<Moved>> {
        if self.memory.get().is_some() { None } else { lock(&self.moved).clone() }
    }

    fn adopt(&self, buffer: Buffer, pinned: Option<Arc<Pinned>>) -> &RwLock<Buffer> {
        let memory = self.memory.get_or_init(|| HostMemory {
            address: buffer.address().addr() as u64,
            buffer: buffer.into(),
            pinned,
            _tracked: Allocation::track(self.device, || self.len),
        });
        &memory.buffer
    }

    fn memory(&self, allocate: fn(usize) -> Result<Buffer>) -> Result<&RwLock<Buffer>> {
        if let Some(memory) = self.memory.get() {
            return Ok(&memory.buffer);
        }
        ensure!(!self.device.is_gpu(), "the array is on {}, but this needs it on the CPU", self.device);
        // The lock is kept, so that a second reader waits for these elements and does not take zeros for them.
        let mut moved = lock(&self.moved);
        if let Some(elements) = &*moved {
            let memory = self.adopt(elements.in_usual_order()?, None);
            *moved = None;
            return Ok(memory);
        }
        // Without a GPU, ordinary memory serves as well.
        if self.device.is_pinned()
            && let Ok((mut buffer, pinned)) = Gpu::get(Device::GPU).and_then(|gpu| Pinned::allocate(gpu, self.len))
        {
            buffer.fill(0);
            return Ok(self.adopt(buffer, Some(pinned)));
        }
        let buffer = if self.device.is_shared() { Buffer::shared(self.len) } else { allocate(self.len) }?;
        Ok(self.adopt(buffer, None))
    }

    pub fn read(&self) -> Result<RwLockReadGuard<'_, Buffer>> {
        Ok(self.memory(Buffer::zeroed)?.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// `overwritten` is how many bytes the caller is about to set; unless that is all, fresh memory is cleared.
    pub fn write(&self, overwritten: usize) -> Result<RwLockWriteGuard<'_, Buffer>> {
        self.before_change();
        let memory = self.memory(if overwritten == self.len { Buffer::new } else { Buffer::zeroed })?;
        self.version.store(LAST_VERSION.fetch_add(1, Relaxed) + 1, Relaxed);
        Ok(memory.write().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn version(&self) -> Option<u64> {
        (!self.is_exposed()).then(|| self.version.load(Relaxed))
    }

    pub fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
        self.before_change();
    }

    fn before_change(&self) {
        self.snapshots.preserve(self);
        self.dependents.forget_all();
        if let Some(memory) = self.gpu_memory.get() {
            memory.whole.forget_derived();
        }
        if let Some(pinned) = self.memory.get().and_then(|memory| memory.pinned.as_ref()) {
            // A GPU that has failed reads no more, and says so to whoever uses it next.
            let _ = pinned.wait_for_uploads();
        }
    }

    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Relaxed)
    }

    /// Whether the two have memory in common. Memory that has gone out may come back, as another storage.
    pub fn overlaps(&self, other: &Self) -> bool {
        if std::ptr::eq(self, other) {
            return true;
        }
        match (self.exposed_addresses(), other.exposed_addresses()) {
            (Some(ours), Some(theirs)) => ours.start < theirs.end && theirs.start < ours.end,
            _ => false,
        }
    }

    /// CUDA gives the host and its GPUs one address space.
    fn exposed_addresses(&self) -> Option<Range<u64>> {
        if !self.is_exposed() {
            return None;
        }
        let on_gpu = || self.gpu_memory.get().map(|memory| memory.whole.address());
        let start = self.memory.get().map(|memory| memory.address).or_else(on_gpu)?;
        Some(start..start + self.len as u64)
    }
}
