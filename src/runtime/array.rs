//! Arrays and their views.

use std::ops::Range;
use std::sync::Arc;

use mxide_cuda::Gpu;
use mxide_engine::{Access, Var, run_now};
use mxide_graph::{Outcome, Stored};
use mxide_tensor::{
    Buffer, Device, Format, OwnedTensor, Result, Shape, SparseTensor, Spec, Stamp, Tensor, TensorMut, ensure, error,
};

use crate::available;
use crate::storage::Storage;

/// A contiguous part of a [`Storage`], or all of a sparse one. A clone shares the elements.
#[derive(Clone)]
pub struct Array(Arc<View>);

/// Behind one pointer, since every call moves its arrays several times.
struct View {
    storage: Arc<Storage>,
    offset: usize,
    spec: Spec,
}

impl Array {
    fn whole(storage: Storage, spec: Spec) -> Self {
        Self(View { storage: storage.into(), offset: 0, spec }.into())
    }

    fn view(&self, offset: usize, spec: Spec) -> Self {
        Self(View { storage: self.0.storage.clone(), offset, spec }.into())
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    /// An array of zeros, which takes no memory until it is used.
    pub fn new(spec: Spec, device: Device) -> Result<Self> {
        spec.check()?;
        let storage = Storage::new(spec.bytes(), available(device)?);
        // A child that is forked before the first use must share this memory, and not make its own.
        if device.is_shared() {
            drop(storage.read()?);
        }
        Ok(Self::whole(storage, spec))
    }

    /// As [`new`](Self::new), in any format.
    pub fn with_format(format: Format, spec: Spec, device: Device) -> Result<Self> {
        if format.is_sparse() {
            return Ok(Self::sparse(SparseTensor::zeros(format, spec)?, available(device)?));
        }
        Self::new(spec, device)
    }

    pub fn sparse(tensor: SparseTensor, device: Device) -> Self {
        let spec = tensor.spec().clone();
        Self::whole(Storage::sparse(tensor, device), spec)
    }

    /// `device` is not a GPU.
    pub fn holding(tensor: OwnedTensor, device: Device) -> Self {
        Self::whole(Storage::holding(tensor.buffer, device), tensor.spec)
    }

    pub fn copy_of(tensor: Tensor, device: Device) -> Result<Self> {
        if !device.is_gpu() {
            return Ok(Self::holding(OwnedTensor::converted(tensor, tensor.dtype)?, device));
        }
        let array = Self::new(tensor.spec(), device)?;
        array.upload(tensor.bytes).map(|()| array)
    }

    pub fn holding_on_gpu(memory: mxide_cuda::View, device: Device) -> Self {
        let spec = memory.spec();
        Self::whole(Storage::holding_on_gpu(memory, device), spec)
    }

    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub fn shape(&self) -> &Shape {
        &self.0.spec.shape
    }

    pub fn format(&self) -> Format {
        self.0.storage.format
    }

    pub fn stored(&self) -> Stored<'_> {
        (self.format(), &self.0.spec)
    }

    pub fn device(&self) -> Device {
        self.0.storage.device
    }

    /// What orders the operations on this array and on all that share its storage.
    pub fn var(&self) -> &Var {
        &self.0.storage.var
    }

    /// A view of the first elements, which need not be all, under another shape.
    pub fn reshaped(&self, shape: Shape) -> Result<Self> {
        let spec = Spec::new(shape, self.0.spec.dtype);
        spec.check()?;
        ensure!(!self.format().is_sparse() || spec == self.0.spec, "a {} array cannot be reshaped", self.format());
        ensure!(spec.bytes() <= self.0.spec.bytes(), "cannot reshape {} to the larger {}", self.shape(), spec.shape);
        Ok(self.view(self.0.offset, spec))
    }

    /// A view of some positions of the first axis.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let (shape, dtype) = (self.shape(), self.0.spec.dtype);
        ensure!(!self.format().is_sparse(), "a {} array has no views", self.format());
        let fits = shape.first().is_some_and(|&len| rows.start <= rows.end && rows.end <= len);
        ensure!(fits, Index: "rows {rows:?} are out of range for shape {shape}");
        let offset = self.0.offset + rows.start * shape.size_of(1..) * dtype.size();
        Ok(self.view(offset, Spec::new(shape.with(0, rows.len()), dtype)))
    }

    pub(crate) fn byte_range(&self) -> Range<usize> {
        self.0.offset..self.0.offset + self.0.spec.bytes()
    }

    /// Whether writing to one rules out reading the other at the same time.
    pub(crate) fn shares_storage(&self, other: &Self) -> bool {
        self.0.storage.overlaps(&other.0.storage)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.storage, &other.0.storage) && self.0.offset == other.0.offset && self.0.spec == other.0.spec
    }

    /// This array's part of its locked storage.
    pub(crate) fn tensor<'a>(&'a self, memory: &'a Buffer) -> Tensor<'a> {
        let View { storage, offset, .. } = &*self.0;
        let stamp =
            storage.version().map(|version| Stamp { version, offset: *offset, dependents: &storage.dependents });
        Tensor { stamp, ..Tensor::new(&self.0.spec, &memory[self.byte_range()]) }
    }

    pub(crate) fn tensor_mut<'a>(&'a self, memory: &'a mut Buffer) -> TensorMut<'a> {
        TensorMut::new(&self.0.spec, &mut memory[self.byte_range()])
    }

    /// Waits for pending writes, and reads the elements.
    pub fn read<R>(&self, read: impl FnOnce(Tensor) -> Result<R>) -> Result<R> {
        run_now(Access::read(self.var()), || self.read_dense(read))
    }

    /// Waits for pending writes, and reads the parts of a sparse array, which may not fit together.
    pub fn read_sparse<R>(&self, read: impl FnOnce(&SparseTensor) -> Result<R>) -> Result<R> {
        let sparse = || self.0.storage.read_sparse().ok_or_else(|| error!("the array is dense, not sparse"));
        run_now(Access::read(self.var()), || read(&*sparse()?))
    }

    /// Waits for all pending uses, and edits the parts of a sparse array.
    pub fn edit_sparse(&self, edit: impl FnOnce(&mut SparseTensor) -> Result<()>) -> Result<()> {
        run_now(Access::write(self.var()), || edit(&mut *self.0.storage.write_sparse()?))
    }

    /// Waits for all pending uses, and sets every element.
    pub fn overwrite(&self, write: impl FnOnce(TensorMut) -> Result<()>) -> Result<()> {
        run_now(Access::write(self.var()), || {
            if !self.format().is_sparse() && !self.is_on_gpu() {
                return write(self.tensor_mut(&mut *self.0.storage.write(self.0.spec.bytes())?));
            }
            let mut dense = OwnedTensor::new(self.0.spec.clone())?;
            write(dense.view_mut()).and_then(|()| self.write_dense(dense))
        })
    }

    /// Reads the elements from within an operation that holds the array's variable.
    pub fn read_held<R>(&self, read: impl FnOnce(Tensor) -> Result<R>) -> Result<R> {
        self.read_dense(read)
    }

    /// Writes some of a dense array's elements; see [`read_held`](Self::read_held).
    pub fn write_held(&self, write: impl FnOnce(TensorMut) -> Result<()>) -> Result<()> {
        if !self.is_on_gpu() {
            return write(self.tensor_mut(&mut *self.0.storage.write(0)?));
        }
        let mut copy = self.download()?;
        write(copy.view_mut()).and_then(|()| self.upload(&copy.buffer))
    }

    /// See [`read_held`](Self::read_held).
    pub fn read_sparse_held<R>(&self, read: impl FnOnce(&SparseTensor) -> Result<R>) -> Result<R> {
        read(self.load()?.operand().sparse()?)
    }

    /// See [`read_held`](Self::read_held).
    pub fn set_sparse_held(&self, tensor: SparseTensor) -> Result<()> {
        self.store(Outcome::Sparse(tensor), &[])
    }

    pub fn wait_to_read(&self) -> Result<()> {
        run_now(Access::read(self.var()), || self.wait_for_gpu())
    }

    pub fn wait_to_write(&self) -> Result<()> {
        run_now(Access::write(self.var()), || self.wait_for_gpu())
    }

    fn wait_for_gpu(&self) -> Result<()> {
        if self.is_on_gpu() { Gpu::get(self.device())?.synchronize() } else { Ok(()) }
    }

    /// Allocates the memory now, so that a lack of it is reported now.
    pub fn allocated(self) -> Result<Self> {
        if self.is_on_gpu() {
            Gpu::get(self.device())?.session(|session| self.on_gpu(session))?;
        } else {
            self.read(|_| Ok(()))?;
        }
        Ok(self)
    }

    /// The file that other processes can map to see these elements, if there is one.
    pub fn descriptor(&self) -> Result<Option<i32>> {
        self.wait_to_read()?;
        if self.is_on_gpu() {
            return Ok(None);
        }
        Ok(self.0.storage.read()?.descriptor().filter(|_| self.0.offset == 0 && !self.format().is_sparse()))
    }

    /// The address of the elements. Nothing derived from them is cached any more, since they may change unseen.
    pub fn expose(&self) -> Result<*mut u8> {
        self.0.storage.expose();
        if let Some(sparse) = self.0.storage.read_sparse() {
            return Ok(sparse.addresses()[0]);
        }
        if self.is_on_gpu() {
            let gpu = Gpu::get(self.device())?;
            let memory = gpu.session(|session| self.on_gpu(session))?;
            // Others may use it on streams of their own.
            gpu.synchronize()?;
            return Ok(memory.address() as *mut u8);
        }
        Ok(self.0.storage.read()?.address().wrapping_add(self.0.offset))
    }
}
