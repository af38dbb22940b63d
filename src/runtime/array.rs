//! Arrays and their views.

use std::ops::Range;
use std::sync::Arc;

use mxide_engine::{Access, Var, run_now};
use mxide_graph::Stored;
use mxide_tensor::{
    Buffer, Device, Format, OwnedTensor, Result, Shape, SparseTensor, Spec, Stamp, Tensor, TensorMut, ensure, error,
};

use crate::storage::Storage;

/// A contiguous part of a [`Storage`], or all of a sparse one. A clone shares the elements.
#[derive(Clone)]
pub struct Array {
    pub(crate) storage: Arc<Storage>,
    offset: usize,
    spec: Spec,
}

impl Array {
    /// An array of zeros, which takes no memory until it is used.
    pub fn new(spec: Spec, device: Device) -> Result<Self> {
        spec.check()?;
        Ok(Self { storage: Storage::new(spec.bytes(), device.available()?).into(), offset: 0, spec })
    }

    /// As [`new`](Self::new), in any format.
    pub fn with_format(format: Format, spec: Spec, device: Device) -> Result<Self> {
        if format.is_sparse() {
            return Ok(Self::sparse(SparseTensor::zeros(format, spec)?, device.available()?));
        }
        Self::new(spec, device)
    }

    pub fn sparse(tensor: SparseTensor, device: Device) -> Self {
        Self { spec: tensor.spec().clone(), offset: 0, storage: Storage::sparse(tensor, device).into() }
    }

    pub fn holding(tensor: OwnedTensor, device: Device) -> Self {
        Self { storage: Storage::holding(tensor.buffer, device).into(), offset: 0, spec: tensor.spec }
    }

    pub fn copy_of(tensor: Tensor, device: Device) -> Result<Self> {
        Ok(Self::holding(OwnedTensor::converted(tensor, tensor.dtype)?, device))
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn shape(&self) -> &Shape {
        &self.spec.shape
    }

    pub fn format(&self) -> Format {
        self.storage.format
    }

    pub fn stored(&self) -> Stored<'_> {
        (self.format(), &self.spec)
    }

    pub fn device(&self) -> Device {
        self.storage.device
    }

    /// What orders the operations on this array and on all that share its storage.
    pub fn var(&self) -> &Var {
        &self.storage.var
    }

    /// A view of the first elements, which need not be all, under another shape.
    pub fn reshaped(&self, shape: Shape) -> Result<Self> {
        let spec = Spec::new(shape, self.spec.dtype);
        spec.check()?;
        ensure!(!self.format().is_sparse() || spec == self.spec, "a {} array cannot be reshaped", self.format());
        ensure!(spec.bytes() <= self.spec.bytes(), "cannot reshape {} to the larger {}", self.shape(), spec.shape);
        Ok(Self { spec, ..self.clone() })
    }

    /// A view of some positions of the first axis.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let (shape, dtype) = (self.shape(), self.spec.dtype);
        ensure!(!self.format().is_sparse(), "a {} array has no views", self.format());
        let fits = shape.first().is_some_and(|&len| rows.start <= rows.end && rows.end <= len);
        ensure!(fits, Index: "rows {rows:?} are out of range for shape {shape}");
        let offset = self.offset + rows.start * shape.size_of(1..) * dtype.size();
        Ok(Self { storage: self.storage.clone(), offset, spec: Spec::new(shape.with(0, rows.len()), dtype) })
    }

    pub(crate) fn byte_range(&self) -> Range<usize> {
        self.offset..self.offset + self.spec.bytes()
    }

    pub(crate) fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.shares_storage(other) && self.offset == other.offset && self.spec == other.spec
    }

    /// This array's part of its locked storage.
    pub(crate) fn tensor<'a>(&'a self, memory: &'a Buffer) -> Tensor<'a> {
        let stamp = self.storage.version().map(|version| Stamp { version, offset: self.offset });
        Tensor { stamp, ..Tensor::new(&self.spec, &memory[self.byte_range()]) }
    }

    pub(crate) fn tensor_mut<'a>(&'a self, memory: &'a mut Buffer) -> TensorMut<'a> {
        TensorMut::new(&self.spec, &mut memory[self.byte_range()])
    }

    /// Waits for pending writes, and reads the elements.
    pub fn read<R>(&self, read: impl FnOnce(Tensor) -> Result<R>) -> Result<R> {
        run_now(Access::read(self.var()), || self.read_dense(read))
    }

    /// Waits for pending writes, and reads the parts of a sparse array, which may not fit together.
    pub fn read_sparse<R>(&self, read: impl FnOnce(&SparseTensor) -> Result<R>) -> Result<R> {
        let sparse = || self.storage.read_sparse().ok_or_else(|| error!("the array is dense, not sparse"));
        run_now(Access::read(self.var()), || read(&*sparse()?))
    }

    /// Waits for all pending uses, and edits the parts of a sparse array.
    pub fn edit_sparse(&self, edit: impl FnOnce(&mut SparseTensor) -> Result<()>) -> Result<()> {
        run_now(Access::write(self.var()), || edit(&mut *self.storage.write_sparse()?))
    }

    /// Waits for all pending uses, and sets every element.
    pub fn overwrite(&self, write: impl FnOnce(TensorMut) -> Result<()>) -> Result<()> {
        run_now(Access::write(self.var()), || {
            if !self.format().is_sparse() {
                return write(self.tensor_mut(&mut *self.storage.write(self.spec.bytes())?));
            }
            let mut dense = OwnedTensor::new(self.spec.clone())?;
            write(dense.view_mut()).and_then(|()| self.write_dense(dense))
        })
    }

    pub fn wait_to_read(&self) -> Result<()> {
        run_now(Access::read(self.var()), || Ok(()))
    }

    pub fn wait_to_write(&self) -> Result<()> {
        run_now(Access::write(self.var()), || Ok(()))
    }

    /// Allocates the memory now, so that a lack of it is reported now.
    pub fn allocated(self) -> Result<Self> {
        self.read(|_| Ok(()))?;
        Ok(self)
    }

    /// The file that other processes can map to see these elements, if there is one.
    pub fn descriptor(&self) -> Result<Option<i32>> {
        self.wait_to_read()?;
        Ok(self.storage.read()?.descriptor().filter(|_| self.offset == 0 && !self.format().is_sparse()))
    }

    /// The address of the elements. Nothing derived from them is cached any more, since they may change unseen.
    pub fn expose(&self) -> Result<*mut u8> {
        self.storage.expose();
        if let Some(sparse) = self.storage.read_sparse() {
            return Ok(sparse.addresses()[0]);
        }
        Ok(self.storage.read()?.address().wrapping_add(self.offset))
    }
}
