//! Sums and norms of the stored values.

use mxide_graph::prelude::*;
use mxide_graph::{Outcome, SparseCall};
use mxide_tensor::Format::{Csr, Dense, RowSparse};
use mxide_tensor::SparseTensor;

use crate::reduce::Axes;

#[derive(Clone, Copy, PartialEq)]
pub enum Total {
    Sum,
    Mean,
    Squares,
    Magnitudes,
    /// The root of the sum of squares.
    Length,
}

impl Total {
    pub fn kernel(self, axes: &Axes, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let (format, input) = inputs[0];
        // Large integers would be rounded in f64.
        if !format.is_sparse() || input.dtype == DType::I64 {
            return Ok(None);
        }
        let kept = match (input.shape.len(), &axes.resolve(&input.shape)?[..]) {
            (rank, reduced) if reduced.len() == rank => Kept::Nothing,
            (2, [1]) => Kept::Rows,
            (2, [0]) => Kept::Columns,
            _ => return Ok(None),
        };
        let stays_sparse = self == Self::Squares && format == RowSparse && kept == Kept::Rows && axes.keeps_dims();
        Ok(Some(SparseKernel::new(if stays_sparse { RowSparse } else { Dense }, move |call| {
            let count = (call.inputs[0].shape().size() / call.outputs[0].shape.size().max(1)) as f64;
            sums(call, kept, self.term(), |sum| self.finish(sum, count))
        })))
    }

    fn term(self) -> fn(f64) -> f64 {
        match self {
            Self::Sum | Self::Mean => |x| x,
            Self::Squares | Self::Length => |x| x * x,
            Self::Magnitudes => f64::abs,
        }
    }

    fn finish(self, sum: f64, count: f64) -> f64 {
        match self {
            Self::Mean => sum / count,
            Self::Length => sum.sqrt(),
            Self::Sum | Self::Squares | Self::Magnitudes => sum,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Nothing,
    Rows,
    Columns,
}

fn sums(call: &SparseCall, kept: Kept, term: fn(f64) -> f64, finish: impl Fn(f64) -> f64) -> Result<Outcome> {
    let (input, shape) = (call.inputs[0].sparse()?, &call.outputs[0].shape);
    let (values, width) = (input.values().cast::<f64>()?, input.spec().shape.size_of(1..).max(1));
    let total = |values: &[f64]| values.iter().copied().map(term).sum::<f64>();
    let is_by_stored_rows = (input.format(), kept) == (RowSparse, Kept::Rows);
    let stored_shape = if is_by_stored_rows { shape.with(0, input.indices().len()) } else { shape.clone() };
    let mut result = OwnedTensor::zeroed(Spec::new(stored_shape, DType::F64))?;
    let mut sums = result.view_mut();
    let sums = sums.data::<f64>();
    match (kept, input.format()) {
        (Kept::Nothing, _) => sums[0] = total(&values),
        (Kept::Rows, Csr) => sums.iter_mut().enumerate().for_each(|(row, sum)| *sum = total(&values[input.row(row)])),
        (Kept::Rows, _) => sums.iter_mut().zip(values.chunks(width)).for_each(|(sum, row)| *sum = total(row)),
        (_, Csr) => input.indices().iter().zip(&*values).for_each(|(&column, &x)| sums[column as usize] += term(x)),
        _ => values.chunks(width).for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += term(x))),
    }
    sums.iter_mut().for_each(|sum| *sum = finish(*sum));
    if is_by_stored_rows {
        let spec = Spec::new(shape, DType::F64);
        return SparseTensor::from_cells(RowSparse, spec, input.indices(), result).map(Outcome::Sparse);
    }
    Ok(Outcome::Dense(result))
}
