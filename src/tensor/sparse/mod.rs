//! Tensors that store only some of their elements.

mod cells;
mod check;

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

pub use cells::{cell_shape, fill_cells, gather_cells, put_cells, union_of};

use crate::{DType, OwnedTensor, Result, Spec, Tensor, bail, ensure, error};

/// How an array stores its elements. The numbers are those of the C API and of files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    #[default]
    Dense = 0,
    /// Some positions of the first axis, each whole.
    RowSparse = 1,
    /// Some elements of a matrix, row by row.
    Csr = 2,
}

impl Format {
    pub fn from_code(code: i32) -> Result<Self> {
        match code {
            0 => Ok(Self::Dense),
            1 => Ok(Self::RowSparse),
            2 => Ok(Self::Csr),
            _ => bail!("unknown storage type {code}"),
        }
    }

    pub fn is_sparse(self) -> bool {
        self != Self::Dense
    }

    /// How many arrays of indices it has.
    pub fn index_count(self) -> usize {
        self as usize
    }

    /// Fails unless an array of this format can have the spec.
    pub fn check(self, spec: &Spec) -> Result<()> {
        spec.check()?;
        let fits = [true, !spec.shape.is_empty(), spec.shape.len() == 2][self as usize];
        ensure!(fits, "a {self} array cannot have the shape {}", spec.shape);
        Ok(())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["dense", "row_sparse", "csr"][*self as usize])
    }
}

/// Values and the indices that place them. Callers and files set these, so all else needs [`check`](Self::check) first.
pub struct SparseTensor {
    format: Format,
    spec: Spec,
    values: OwnedTensor,
    /// Of int64: the rows; or for [`Format::Csr`], where each row starts and then the columns.
    index_arrays: Vec<OwnedTensor>,
    /// Whether the indices ascend, or why they cannot be used.
    order: OnceLock<Result<bool>>,
}

pub fn index_tensor(indices: &[i64]) -> Result<OwnedTensor> {
    OwnedTensor::converted(Tensor::of(&[indices.len()].into(), indices), DType::I64)
}

impl SparseTensor {
    pub fn new(format: Format, spec: Spec, values: OwnedTensor, index_arrays: Vec<OwnedTensor>) -> Result<Self> {
        format.check(&spec)?;
        let count = index_arrays.len();
        ensure!(
            format.is_sparse() && count == format.index_count(),
            "a {format} array cannot have {count} index arrays"
        );
        let mut tensor = Self { format, spec, values, index_arrays, order: OnceLock::new() };
        for part in tensor.index_arrays.iter_mut().filter(|part| part.spec.dtype != DType::I64) {
            *part = OwnedTensor::converted(part.view(), DType::I64)?;
        }
        Ok(tensor)
    }

    pub fn zeros(format: Format, spec: Spec) -> Result<Self> {
        format.check(&spec)?;
        let values = OwnedTensor::new(Spec::new(cell_shape(format, &spec.shape, 0), spec.dtype))?;
        Self::from_cells(format, spec, &[], values)
    }

    /// The same indices with other values, which may be of another type.
    pub fn with_values(&self, values: OwnedTensor) -> Result<Self> {
        let index_arrays = self.index_arrays.iter().map(|part| OwnedTensor::converted(part.view(), DType::I64));
        let spec = Spec::new(&self.spec.shape, values.spec.dtype);
        Ok(Self {
            order: self.order.clone(),
            ..Self::new(self.format, spec, values, index_arrays.collect::<Result<_>>()?)?
        })
    }

    pub fn converted(&self, dtype: DType) -> Result<Self> {
        self.with_values(OwnedTensor::converted(self.values(), dtype)?)
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    pub fn values(&self) -> Tensor<'_> {
        self.values.view()
    }

    /// The addresses of the values, the first index array and the last, for callers outside Rust.
    pub fn addresses(&self) -> [*mut u8; 3] {
        [&self.values, &self.index_arrays[0], &self.index_arrays[self.index_arrays.len() - 1]]
            .map(|part| part.buffer.address())
    }

    pub fn index_array(&self, which: usize) -> Result<Tensor<'_>> {
        let part = self.index_arrays.get(which).map(OwnedTensor::view);
        part.ok_or_else(|| error!("a {} array has no index array {which}", self.format))
    }

    /// Replaces an index array, or the values if `which` is `None`.
    pub fn set_part(&mut self, which: Option<usize>, part: Tensor) -> Result<()> {
        match which {
            None => self.values = OwnedTensor::converted(part, self.spec.dtype)?,
            Some(which) => {
                self.index_array(which)?;
                self.index_arrays[which] = OwnedTensor::converted(part, DType::I64)?;
            }
        }
        self.order = OnceLock::new();
        Ok(())
    }

    /// The row of each stored row, or the column of each stored element.
    pub fn indices(&self) -> &[i64] {
        self.index_arrays[self.index_arrays.len() - 1].view().data()
    }

    /// Where each row of a [`Format::Csr`] starts among its indices and values, and where the last one ends.
    pub fn starts(&self) -> &[i64] {
        self.index_arrays[0].view().data()
    }

    /// The part of a [`Format::Csr`]'s indices and values that belongs to a row.
    pub fn row(&self, row: usize) -> Range<usize> {
        self.starts()[row] as usize..self.starts()[row + 1] as usize
    }
}
