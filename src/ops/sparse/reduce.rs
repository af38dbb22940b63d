//! Sums and norms of the stored values.

use mxide_graph::prelude::*;
use mxide_graph::{Outcome, SparseCall, SparseKernel, Stored};
use mxide_tensor::Format::{Csr, Dense, RowSparse};
use mxide_tensor::SparseTensor;

use crate::settings::setting;

pub fn kernel(op: &Op, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
    let (format, shape) = (inputs[0].0, &inputs[0].1.shape);
    let named = setting(op, "axis", None::<Dims>)?.map_or(Ok(Vec::new()), |axis| axis.axes(shape))?;
    let exclude = setting(op, "exclude", false)?;
    let is_kept: Vec<_> = (0..shape.len()).map(|axis| !named.is_empty() && named.contains(&axis) == exclude).collect();
    let kept = match is_kept[..] {
        _ if !format.is_sparse() => return Ok(None),
        _ if !is_kept.contains(&true) => Kept::Nothing,
        [true, false] => Kept::Rows,
        [false, true] => Kept::Columns,
        _ => return Ok(None),
    };
    let is_square = op.name() == "_square_sum" || (op.name() == "norm" && setting(op, "ord", 2)? == 2);
    let term = match op.name() {
        _ if is_square => |x: f64| x * x,
        "norm" => f64::abs,
        _ => |x| x,
    };
    // Large integers would be rounded in f64.
    if inputs[0].1.dtype == DType::I64 {
        return Ok(None);
    }
    let keeps_rows =
        (op.name(), format, kept) == ("_square_sum", RowSparse, Kept::Rows) && setting(op, "keepdims", false)?;
    let name = op.name();
    Ok(Some(SparseKernel::new(if keeps_rows { RowSparse } else { Dense }, move |call| {
        let count = (call.inputs[0].shape().size() / call.outputs[0].shape.size().max(1)) as f64;
        let finish = |sum: f64| match name {
            "mean" => sum / count,
            "norm" if is_square => sum.sqrt(),
            _ => sum,
        };
        sums(call, kept, term, finish)
    })))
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
