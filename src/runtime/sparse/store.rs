//! Reads and writes arrays of any format. The caller holds their variables.

use std::sync::RwLockReadGuard;

use mxide_graph::{Operand, Outcome};
use mxide_kernels::parallel;
use mxide_kernels::strided::copy;
use mxide_tensor::sparse::put_cells;
use mxide_tensor::{Buffer, Format, OwnedTensor, Result, SparseTensor, Spec, Tensor};

use crate::Array;

pub enum Loaded<'a> {
    Dense(&'a Array, RwLockReadGuard<'a, Buffer>),
    Downloaded(OwnedTensor),
    Sparse(RwLockReadGuard<'a, SparseTensor>),
}

impl Loaded<'_> {
    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Dense(array, memory) => Operand::Dense(array.tensor(memory)),
            Self::Downloaded(copy) => Operand::Dense(copy.view()),
            Self::Sparse(sparse) => Operand::Sparse(sparse),
        }
    }
}

impl Array {
    pub(crate) fn load(&self) -> Result<Loaded<'_>> {
        match self.storage().read_sparse() {
            Some(sparse) => sparse.check().map(|_| Loaded::Sparse(sparse)),
            None if self.is_on_gpu() => self.download().map(Loaded::Downloaded),
            None => Ok(Loaded::Dense(self, self.storage().read()?)),
        }
    }

    /// A copy of what the array holds.
    fn snapshot(&self) -> Result<Outcome> {
        match self.load()?.operand() {
            Operand::Dense(dense) => OwnedTensor::converted(dense, dense.dtype).map(Outcome::Dense),
            Operand::Sparse(sparse) => sparse.converted(sparse.spec().dtype).map(Outcome::Sparse),
        }
    }

    /// `inputs` are those that a patched outcome refers to.
    pub(crate) fn store(&self, outcome: Outcome, inputs: &[Self]) -> Result<()> {
        match outcome {
            Outcome::Dense(dense) => self.write_dense(dense),
            Outcome::Sparse(sparse) => self.write_sparse(sparse),
            Outcome::Patched { base, rows, values } if self.format() != Format::Csr => {
                if !self.is_same_as(&inputs[base]) {
                    self.store(inputs[base].snapshot()?, &[])?;
                }
                self.put_rows(&rows, values.view())
            }
            Outcome::Patched { .. } => {
                let whole = Self::new(self.spec().clone(), self.device())?;
                whole.store(outcome, inputs)?;
                self.store(whole.snapshot()?, &[])
            }
        }
    }

    /// Reads the elements, through a dense copy if the array is sparse.
    pub(crate) fn read_dense<R>(&self, read: impl FnOnce(Tensor) -> Result<R>) -> Result<R> {
        match self.load()?.operand() {
            Operand::Dense(dense) => read(dense),
            Operand::Sparse(sparse) => read(sparse.to_dense()?.view()),
        }
    }

    pub(crate) fn write_dense(&self, dense: OwnedTensor) -> Result<()> {
        let Spec { shape, dtype } = self.spec();
        if self.format().is_sparse() {
            return self.write_sparse(SparseTensor::from_dense(self.format(), dense.view().reshaped(shape))?);
        }
        if self.is_on_gpu() {
            let dense = if dense.spec.dtype == *dtype { dense } else { OwnedTensor::converted(dense.view(), *dtype)? };
            return self.upload(&dense.buffer);
        }
        let is_whole = dense.spec.dtype == *dtype && self.byte_range() == (0..self.storage().len);
        let Err(buffer) = (if is_whole { self.storage().start_with(dense.buffer) } else { Err(dense.buffer) }) else {
            return Ok(());
        };
        let mut memory = self.storage().write(self.spec().bytes())?;
        copy(Tensor::new(&dense.spec, &buffer), &mut self.tensor_mut(&mut memory));
        Ok(())
    }

    fn write_sparse(&self, sparse: SparseTensor) -> Result<()> {
        if sparse.format() != self.format() && self.format().is_sparse() && sparse.indices().is_empty() {
            return self.write_sparse(SparseTensor::zeros(self.format(), self.spec().clone())?);
        }
        if sparse.format() != self.format() {
            return self.write_dense(sparse.to_dense()?);
        }
        let dtype = self.spec().dtype;
        let sparse = if sparse.spec().dtype == dtype { sparse } else { sparse.converted(dtype)? };
        *self.storage().write_sparse()? = sparse;
        Ok(())
    }

    fn put_rows(&self, rows: &[i64], values: Tensor) -> Result<()> {
        if self.format().is_sparse() {
            return self.storage().write_sparse()?.put_rows(rows, values);
        }
        self.write_held(|whole| {
            put_rows_of(values, rows, whole.bytes);
            Ok(())
        })
    }
}

/// Rows that ascend can be shared among the threads.
fn put_rows_of(values: Tensor, rows: &[i64], mut whole: &mut [u8]) {
    if values.bytes.is_empty() {
        return;
    }
    let row_bytes = values.bytes.len() / rows.len();
    let step =
        if rows.is_sorted_by(|a, b| a < b) { parallel::units_per_task(rows.len(), row_bytes / 4) } else { rows.len() };
    let mut first = 0;
    let parts = rows.chunks(step).zip(values.bytes.chunks(step * row_bytes)).map(|(rows, bytes)| {
        let end = rows.iter().max().map_or(first, |&last| last as usize + 1);
        let part = whole.split_off_mut(..(end - first) * row_bytes).expect("the rows are in range");
        (std::mem::replace(&mut first, end), rows, bytes, part)
    });
    parallel::for_each(parts, |(first, rows, bytes, part)| {
        put_cells(Tensor { bytes, ..values }, rows.iter().map(|&row| row as usize - first), part);
    });
}
