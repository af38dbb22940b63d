//! The memory that an array and its views share.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use mxide_cuda::{Gpu, Pinned, Session, View};
use mxide_engine::Var;
use mxide_tensor::{Buffer, DType, Dependents, Device, Format, Result, SparseTensor, bail, lock};

use crate::nhwc::Nhwc;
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

/// Memory is allocated on first use, so that queued operations hold none.
enum Contents {
    Host {
        usual: OnceLock<HostMemory>,
        /// The elements in another order, from which `usual` is filled when it is first used.
        nhwc: Mutex<Option<Arc<Nhwc>>>,
    },
    Gpu(OnceLock<Box<GpuMemory>>),
    /// In host memory, whatever the device.
    Sparse(Box<RwLock<SparseTensor>>),
}

pub struct Storage {
    pub var: Var,
    pub device: Device,
    pub len: usize,
    pub format: Format,
    contents: Contents,
    /// Unique among all storages, and new after every write.
    version: AtomicU64,
    /// Whether the memory's address is known outside, so that it can change unseen.
    is_exposed: AtomicBool,
    pub snapshots: Snapshots,
    /// What was derived from this version.
    pub dependents: Dependents,
}

fn next_version() -> u64 {
    LAST_VERSION.fetch_add(1, Relaxed) + 1
}

impl Storage {
    pub fn new(len: usize, device: Device) -> Self {
        let on_host = || Contents::Host { usual: OnceLock::new(), nhwc: Mutex::default() };
        Self {
            var: Var::default(),
            device,
            len,
            format: Format::Dense,
            contents: if device.is_gpu() { Contents::Gpu(OnceLock::new()) } else { on_host() },
            version: next_version().into(),
            is_exposed: device.is_shared().into(),
            snapshots: Snapshots::default(),
            dependents: Dependents::default(),
        }
    }

    pub fn holding(buffer: Buffer, device: Device) -> Self {
        let storage = Self::new(buffer.len(), device);
        let usual = storage.host_memory(buffer, None).into();
        Self { contents: Contents::Host { usual, nhwc: Mutex::default() }, ..storage }
    }

    /// Of memory that another library may write to.
    pub fn holding_on_gpu(whole: View, device: Device) -> Self {
        let storage = Self::new(whole.bytes(), device);
        let contents = Contents::Gpu(Box::new(GpuMemory { whole, _tracked: None }).into());
        Self { contents, is_exposed: true.into(), ..storage }
    }

    pub fn sparse(tensor: SparseTensor, device: Device) -> Self {
        Self { format: tensor.format(), contents: Contents::Sparse(Box::new(tensor.into())), ..Self::new(0, device) }
    }

    /// As with [`write`](Self::write), fresh memory is cleared unless all of it is about to be `overwritten`.
    pub fn on_gpu(&self, gpu: &Session, overwritten: usize) -> Result<&View> {
        let Contents::Gpu(memory) = &self.contents else { bail!("the array is in host memory, not on a GPU") };
        if let Some(memory) = memory.get() {
            return Ok(&memory.whole);
        }
        let whole = gpu.temporary([self.len], DType::U8)?;
        if overwritten != self.len {
            gpu.clear(&whole)?;
        }
        let fresh = || Box::new(GpuMemory { whole, _tracked: Allocation::track(self.device, || self.len) });
        Ok(&memory.get_or_init(fresh).whole)
    }

    pub fn write_on_gpu(&self, gpu: &Session, overwritten: usize) -> Result<&View> {
        let whole = self.on_gpu(gpu, overwritten)?;
        whole.forget_derived();
        self.version.store(next_version(), Relaxed);
        Ok(whole)
    }

    fn usual(&self) -> Option<&HostMemory> {
        if let Contents::Host { usual, .. } = &self.contents { usual.get() } else { None }
    }

    fn gpu_memory(&self) -> Option<&View> {
        if let Contents::Gpu(memory) = &self.contents { Some(&memory.get()?.whole) } else { None }
    }

    /// The handle by which to upload it without waiting. Memory that can change unseen has none.
    pub fn pinned(&self) -> Option<&Pinned> {
        self.usual()?.pinned.as_deref().filter(|_| !self.is_exposed())
    }

    pub fn read_sparse(&self) -> Option<RwLockReadGuard<'_, SparseTensor>> {
        let Contents::Sparse(sparse) = &self.contents else { return None };
        Some(sparse.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn write_sparse(&self) -> Result<RwLockWriteGuard<'_, SparseTensor>> {
        let Contents::Sparse(sparse) = &self.contents else { bail!("the array is dense, not sparse") };
        Ok(sparse.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Makes a buffer the memory, or hands it back if there is memory already or it has to be shared.
    pub fn start_with(&self, buffer: Buffer) -> Result<(), Buffer> {
        match &self.contents {
            Contents::Host { usual, .. } if self.is_untouched() && self.can_take_any_memory() => {
                usual.get_or_init(|| self.host_memory(buffer, None));
                Ok(())
            }
            _ => Err(buffer),
        }
    }

    /// Whether it is in host memory, and holds zeros that take none yet.
    pub fn is_untouched(&self) -> bool {
        // In this order, since the NHWC elements go only after the usual ones have come.
        matches!(&self.contents, Contents::Host { usual, nhwc } if lock(nhwc).is_none() && usual.get().is_none())
    }

    /// Whether nothing depends on where its elements are.
    pub fn can_take_any_memory(&self) -> bool {
        let is_unplaced = matches!(&self.contents, Contents::Host { usual, .. } if usual.get().is_none());
        is_unplaced && !self.device.is_shared() && !self.device.is_pinned() && !self.snapshots.are_possible()
    }

    /// Sets all the elements.
    pub fn set_nhwc(&self, elements: Nhwc) -> Result<()> {
        match &self.contents {
            Contents::Host { nhwc, .. } if self.can_take_any_memory() => {
                mxide_engine::note_allocation(self.len);
                self.version.store(next_version(), Relaxed);
                *lock(nhwc) = Some(elements.into());
            }
            _ => self.write(self.len)?.copy_from_slice(&elements.in_usual_order()?),
        }
        Ok(())
    }

    pub fn nhwc(&self) -> Option<Arc<Nhwc>> {
        match &self.contents {
            Contents::Host { usual, nhwc } if usual.get().is_none() => lock(nhwc).clone(),
            _ => None,
        }
    }

    fn host_memory(&self, buffer: Buffer, pinned: Option<Arc<Pinned>>) -> HostMemory {
        mxide_engine::note_allocation(self.len);
        let address = buffer.address().addr() as u64;
        HostMemory { address, buffer: buffer.into(), pinned, _tracked: Allocation::track(self.device, || self.len) }
    }

    fn memory(&self, allocate: fn(usize) -> Result<Buffer>) -> Result<&RwLock<Buffer>> {
        let Contents::Host { usual, nhwc } = &self.contents else {
            bail!("the array is a {} one on {}, but this needs a dense one on the CPU", self.format, self.device)
        };
        if let Some(memory) = usual.get() {
            return Ok(&memory.buffer);
        }
        // The lock is kept, so that a second reader waits for these elements and does not take zeros for them.
        let mut nhwc = lock(nhwc);
        let (buffer, pinned) = match &*nhwc {
            Some(elements) => (elements.in_usual_order()?, None),
            None => self.allocate(allocate)?,
        };
        let memory = usual.get_or_init(|| self.host_memory(buffer, pinned));
        *nhwc = None;
        Ok(&memory.buffer)
    }

    fn allocate(&self, ordinary: fn(usize) -> Result<Buffer>) -> Result<(Buffer, Option<Arc<Pinned>>)> {
        // Without a GPU, ordinary memory serves as well.
        if self.device.is_pinned()
            && let Ok((mut buffer, pinned)) = Gpu::get(Device::GPU).and_then(|gpu| Pinned::allocate(gpu, self.len))
        {
            buffer.fill(0);
            return Ok((buffer, Some(pinned)));
        }
        Ok((if self.device.is_shared() { Buffer::shared(self.len) } else { ordinary(self.len) }?, None))
    }

    pub fn read(&self) -> Result<RwLockReadGuard<'_, Buffer>> {
        Ok(self.memory(Buffer::zeroed)?.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// `overwritten` is how many bytes the caller is about to set; unless that is all, fresh memory is cleared.
    pub fn write(&self, overwritten: usize) -> Result<RwLockWriteGuard<'_, Buffer>> {
        self.before_change();
        let memory = self.memory(if overwritten == self.len { Buffer::new } else { Buffer::zeroed })?;
        self.version.store(next_version(), Relaxed);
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
        self.gpu_memory().inspect(|memory| memory.forget_derived());
        if let Some(pinned) = self.usual().and_then(|memory| memory.pinned.as_ref()) {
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
        let on_gpu = || self.gpu_memory().map(View::address);
        let start = self.usual().map(|memory| memory.address).or_else(on_gpu)?;
        Some(start..start + self.len as u64)
    }
}
