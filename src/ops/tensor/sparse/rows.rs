//! Kernels that choose, join and add up rows.

use std::ops::Range;

use mxide_graph::prelude::*;
use mxide_graph::sparse::checked_indices;
use mxide_graph::{Outcome, SparseCall};
use mxide_tensor::Format::{Csr, Dense, RowSparse};
use mxide_tensor::SparseTensor;
use mxide_tensor::prefetch::{ROWS_AHEAD, prefetch_row};
use mxide_tensor::sparse::{gather_cells, index_tensor};

use crate::rows::Overflow;

/// Reads indices, of which those outside `0..len` go to its nearest end.
fn clipped(indices: Tensor, len: usize) -> Result<Vec<i64>> {
    ensure!(len > 0 || indices.bytes.is_empty(), Index: "there are no rows to take");
    indices.cast::<i64>()?.iter().map(|&index| index.clamp(0, len as i64 - 1)).try_vec()
}

pub fn embedding(inputs: &[Stored]) -> Option<SparseKernel> {
    let look_up = |call: &SparseCall| {
        let mut rows = call.inputs[1].rows(&checked_indices(call.inputs[0].dense()?, call.inputs[1].shape()[0])?)?;
        rows.spec.shape = call.outputs[0].shape.clone();
        Ok(Outcome::Dense(rows))
    };
    ((inputs[0].0, inputs[1].0) == (Dense, RowSparse)).then(|| SparseKernel::new(Dense, look_up))
}

/// Each index with its place, in the order of the rows. Counting digits takes a third of the time of comparing.
fn by_row(indices: &[i64], len: usize) -> Result<Vec<(i64, usize)>> {
    const DIGIT_BITS: usize = 10;
    let mut order = indices.iter().copied().zip(0..).try_vec()?;
    let mut next = fallible::filled((0, 0), order.len())?;
    for shift in (0..=len.max(1).ilog2()).step_by(DIGIT_BITS) {
        let digit = |row: i64| (row >> shift) as usize % (1 << DIGIT_BITS);
        let mut ends = [0; 1 << DIGIT_BITS];
        order.iter().for_each(|&(row, _)| ends[digit(row)] += 1);
        (1..ends.len()).for_each(|digit| ends[digit] += ends[digit - 1]);
        for &entry in order.iter().rev() {
            let end = &mut ends[digit(entry.0)];
            *end -= 1;
            next[*end] = entry;
        }
        std::mem::swap(&mut order, &mut next);
    }
    Ok(order)
}

/// Adds up the rows of the first input at the indices in the second.
pub fn embedding_gradient(inputs: &[Stored]) -> SparseKernel {
    if inputs.iter().any(|input| input.0.is_sparse()) {
        return SparseKernel::through_dense(RowSparse);
    }
    SparseKernel::new(RowSparse, |call| {
        let (terms, whole) = (call.inputs[0].dense()?, &call.outputs[0].shape);
        let order = by_row(&checked_indices(call.inputs[1].dense()?, whole[0])?, whole[0])?;
        let groups: Vec<&[(i64, usize)]> = order.chunk_by(|a, b| a.0 == b.0).try_vec()?;
        let (width, dtype) = (whole.size_of(1..), terms.dtype.as_number());
        let mut sums = OwnedTensor::zeroed(Spec::new(whole.with(0, groups.len()), dtype))?;
        with_number!(dtype, T => {
            let terms = terms.cast::<T>()?;
            parallel::for_each_row(sums.view_mut().data::<T>(), width, width, |index, sum| {
                if let Some(upcoming) = groups.get(index + ROWS_AHEAD) {
                    prefetch_row(&terms, upcoming[0].1, width);
                }
                for &(_, term) in groups[index] {
                    sum.iter_mut().zip(&terms[term * width..]).for_each(|(sum, &x)| *sum += x);
                }
            });
        });
        let rows = groups.iter().map(|group| group[0].0).try_vec()?;
        SparseTensor::from_cells(RowSparse, Spec::new(whole, dtype), &rows, sums).map(Outcome::Sparse)
    })
}

/// Some rows of a csr matrix, within some columns.
fn select(
    matrix: &SparseTensor,
    rows: impl Iterator<Item = usize>,
    columns: Range<i64>,
    output: &Spec,
) -> Result<Outcome> {
    let indices = matrix.indices();
    let mut starts = vec![0];
    let mut entries = Vec::new();
    for row in rows {
        entries.try_extend(matrix.row(row).filter(|&entry| columns.contains(&indices[entry])))?;
        starts.try_push(entries.len() as i64)?;
    }
    let kept = entries.iter().map(|&entry| indices[entry] - columns.start).try_vec()?;
    let values = gather_cells(matrix.values(), entries.into_iter().map(Some), [kept.len()].into())?;
    SparseTensor::new(Csr, output.clone(), values, vec![index_tensor(&starts)?, index_tensor(&kept)?])
        .map(Outcome::Sparse)
}

/// Takes along the first axis.
pub fn take(overflow: Overflow, inputs: &[Stored]) -> Option<SparseKernel> {
    let take = move |call: &SparseCall| {
        let (matrix, indices, shape) = (call.inputs[0].sparse()?, call.inputs[1].dense()?, call.inputs[0].shape());
        let rows = match overflow {
            Overflow::Refuse => checked_indices(indices, shape[0])?,
            Overflow::Wrap if shape[0] > 0 => {
                indices.cast::<i64>()?.iter().map(|row| row.rem_euclid(shape[0] as i64)).try_vec()?
            }
            _ => clipped(indices, shape[0])?,
        };
        select(matrix, rows.into_iter().map(|row| row as usize), 0..shape[1] as i64, &call.outputs[0])
    };
    let is_sparse = (inputs[0].0, inputs[1].0) == (Csr, Dense) && inputs[1].1.shape.len() == 1;
    is_sparse.then(|| SparseKernel::new(Csr, take))
}

/// The block of a csr matrix that starts at this row and column, and has the output's shape.
pub fn slice(top: usize, left: usize) -> SparseKernel {
    SparseKernel::new(Csr, move |call| {
        let output = &call.outputs[0];
        let columns = left as i64..(left + output.shape[1]) as i64;
        select(call.inputs[0].sparse()?, top..top + output.shape[0], columns, output)
    })
}

/// Joins along the first axis.
pub fn concat(inputs: &[Stored]) -> Option<SparseKernel> {
    let stack = |call: &SparseCall| {
        let parts: Vec<_> = call.inputs.iter().map(|input| input.sparse()).collect::<Result<_>>()?;
        let mut starts = vec![0];
        let mut columns = Vec::new();
        for part in &parts {
            starts.try_extend(part.starts()[1..].iter().map(|start| start + columns.len() as i64))?;
            columns.try_extend_from_slice(part.indices())?;
        }
        let mut values = OwnedTensor::new(Spec::new([columns.len()], call.outputs[0].dtype))?;
        parts.iter().fold(0, |at, part| {
            values.buffer[at..][..part.values().bytes.len()].copy_from_slice(part.values().bytes);
            at + part.values().bytes.len()
        });
        let indices = vec![index_tensor(&starts)?, index_tensor(&columns)?];
        SparseTensor::new(Csr, call.outputs[0].clone(), values, indices).map(Outcome::Sparse)
    };
    let is_sparse = inputs.iter().all(|input| input.0 == Csr);
    is_sparse.then(|| SparseKernel::new(Csr, stack))
}
