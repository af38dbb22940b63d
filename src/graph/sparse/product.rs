//! Products of a csr matrix with a dense or row-sparse one.

use mxide_kernels::strided::{Window, gather_tensor};
use mxide_tensor::Format::{self, Csr, Dense, RowSparse};
use mxide_tensor::SparseTensor;

use crate::builtin::MatMul;
use crate::prelude::*;
use crate::{Operand, Outcome, SparseCall};

/// With no more columns in the dense factor, sorting the entries would take longer than the arithmetic.
const NARROW: usize = 16;

/// The kernel that gives a product in `format`, if there is one for these factors.
pub fn product(format: Format, of: &MatMul, inputs: &[Stored]) -> Option<SparseKernel> {
    let MatMul { transpose_a, transpose_b, .. } = *of;
    let are_matrices = inputs.iter().all(|input| input.1.shape.len() == 2);
    match (inputs[0].0, inputs[1].0) {
        (Csr, Dense | RowSparse) if !transpose_b => {
            Some(SparseKernel::new(format, move |call| sparse_first(call, transpose_a, call.inputs[1])))
        }
        (Csr, Dense) if are_matrices => Some(SparseKernel::new(format, move |call| {
            sparse_first(call, transpose_a, Operand::Dense(transposed(call.inputs[1].dense()?)?.view()))
        })),
        (Dense, Csr) if are_matrices => {
            Some(SparseKernel::new(format, move |call| sparse_second(call, format, transpose_a, transpose_b)))
        }
        _ => None,
    }
}

fn transposed(matrix: Tensor) -> Result<OwnedTensor> {
    let window = Window::whole(matrix.shape).permute(&[1, 0]);
    let mut result = OwnedTensor::new(Spec::new(window.shape(), matrix.dtype))?;
    gather_tensor(matrix, &window, &mut result.view_mut());
    Ok(result)
}

fn sparse_first(call: &SparseCall, transpose: bool, other: Operand) -> Result<Outcome> {
    let output = &call.outputs[0];
    let (rows, mut product) = multiply(call.inputs[0].sparse()?, transpose, other)?;
    product.spec.shape = output.shape.with(0, product.spec.shape[0]);
    match rows {
        Some(rows) => {
            let spec = Spec::new(&output.shape, product.spec.dtype);
            SparseTensor::from_cells(RowSparse, spec, &rows, product).map(Outcome::Sparse)
        }
        None => Ok(Outcome::Dense(product)),
    }
}

/// The transpose of the product of the transposes.
fn sparse_second(call: &SparseCall, format: Format, transpose_a: bool, transpose_b: bool) -> Result<Outcome> {
    let (dense, shape) = (call.inputs[0].dense()?, &call.outputs[0].shape);
    let turned = (!transpose_a).then(|| transposed(dense)).transpose()?;
    let dense = Operand::Dense(turned.as_ref().map_or(dense, OwnedTensor::view));
    let (columns, product) = multiply(call.inputs[1].sparse()?, !transpose_b, dense)?;
    let mut product = transposed(product.view())?;
    let Some(columns) = columns else { return Ok(Outcome::Dense(product)) };
    let spec = Spec::new(shape, product.spec.dtype);
    let row = |row: usize| columns.iter().map(move |column| (row * shape[1]) as i64 + column);
    let mut cells = fallible::with_capacity(shape[0] * columns.len())?;
    cells.extend((0..shape[0]).flat_map(row));
    product.spec.shape = [cells.len()].into();
    let product = SparseTensor::from_cells(Csr, spec, &cells, product)?;
    Ok(if format == Csr { Outcome::Sparse(product) } else { Outcome::Dense(product.to_dense()?) })
}

/// The product's rows, and with `transpose`, which rows those are. Its type is the one that it was computed in.
fn multiply(matrix: &SparseTensor, transpose: bool, other: Operand) -> Result<(Option<Vec<i64>>, OwnedTensor)> {
    let (height, columns) = (matrix.spec().shape[0], matrix.indices());
    if !transpose {
        let terms = |row| matrix.row(row).map(|entry| (entry, columns[entry]));
        return Ok((None, weighted_sums(matrix.values(), other, height, terms)?));
    }
    if let Operand::Dense(other) = other
        && other.shape.size_of(1..) <= NARROW
        && is_worth_a_table(matrix)
    {
        return scattered_sums(matrix, other).map(|(rows, sums)| (Some(rows), sums));
    }
    let entries = by_column(matrix)?;
    let groups = entries.chunk_by(|a, b| a.0 == b.0).try_vec()?;
    let terms = |group: usize| groups[group].iter().map(|&(_, entry, row)| (entry, row));
    let product = weighted_sums(matrix.values(), other, groups.len(), terms)?;
    Ok((Some(groups.iter().map(|group| group[0].0).try_vec()?), product))
}

/// A table of the columns is quicker than sorting the entries, but its cost follows the width.
fn is_worth_a_table(matrix: &SparseTensor) -> bool {
    matrix.spec().shape[1] <= 8 * matrix.indices().len()
}

/// The columns that have entries, and those rows of the transposed product. Each entry is added where it belongs.
fn scattered_sums(matrix: &SparseTensor, other: Tensor) -> Result<(Vec<i64>, OwnedTensor)> {
    let (shape, columns) = (&matrix.spec().shape, matrix.indices());
    let (width, dtype) = (other.shape.size_of(1..), matrix.values().dtype.as_number());
    // For each 64 columns, a bit for each that is used, and how many before them are.
    let mut table = fallible::filled((0u64, 0), shape[1].div_ceil(64))?;
    columns.iter().for_each(|&column| table[column as usize / 64].0 |= 1 << (column % 64));
    let mut used = fallible::with_capacity(columns.len().min(shape[1]))?;
    for (first, (bits, earlier)) in (0..).step_by(64).zip(&mut table) {
        *earlier = used.len();
        let mut left = *bits;
        while left != 0 {
            used.push(first + i64::from(left.trailing_zeros()));
            left &= left - 1;
        }
    }
    let mut sums = OwnedTensor::zeroed(Spec::new([used.len(), width], dtype))?;
    with_number!(dtype, T => {
        let (weights, rows, mut sums) = (matrix.values().cast::<T>()?, other.cast::<T>()?, sums.view_mut());
        let sums = sums.data::<T>();
        vectorized!(T, |_| for row in 0..shape[0] {
            let (terms, entries) = (&rows[row * width..][..width], matrix.row(row));
            for (&column, &weight) in columns[entries.clone()].iter().zip(&weights[entries]) {
                let (bits, earlier) = table[column as usize / 64];
                let place = earlier + (bits & ((1 << (column % 64)) - 1)).count_ones() as usize;
                match terms {
                    &[term] => sums[place] += weight * term,
                    _ => sums[place * width..].iter_mut().zip(terms).for_each(|(sum, &term)| *sum += weight * term),
                }
            }
        });
    });
    Ok((used, sums))
}

/// Each entry's column, place and row, in the order of the columns.
fn by_column(matrix: &SparseTensor) -> Result<Vec<(i64, usize, i64)>> {
    let (shape, columns) = (&matrix.spec().shape, matrix.indices());
    let entries = (0..shape[0]).flat_map(|row| matrix.row(row).map(move |entry| (columns[entry], entry, row as i64)));
    if !is_worth_a_table(matrix) {
        let mut sorted = fallible::with_capacity(columns.len())?;
        sorted.extend(entries);
        sorted.sort_unstable();
        return Ok(sorted);
    }
    let mut starts = fallible::filled(0, shape[1] + 1)?;
    let mut sorted = fallible::filled((0, 0, 0), columns.len())?;
    columns.iter().for_each(|&column| starts[column as usize + 1] += 1);
    (0..shape[1]).for_each(|column| starts[column + 1] += starts[column]);
    entries.for_each(|entry| {
        let next = &mut starts[entry.0 as usize];
        (sorted[*next], *next) = (entry, *next + 1);
    });
    Ok(sorted)
}

/// Each of `count` rows is a sum over its `terms`, which name one of the `weights` and a row of `other`.
fn weighted_sums<Terms: Iterator<Item = (usize, i64)>>(
    weights: Tensor,
    other: Operand,
    count: usize,
    terms: impl Fn(usize) -> Terms + Sync,
) -> Result<OwnedTensor> {
    let (width, dtype) = (other.shape().size_of(1..), weights.dtype.as_number());
    let mut sums = OwnedTensor::zeroed(Spec::new([count, width], dtype))?;
    let find = other.sparse().ok().map(SparseTensor::finder).transpose()?;
    let cost = (weights.shape.size() / count.max(1) + 1) * width;
    with_number!(dtype, T => {
        let (weights, rows) = (weights.cast::<T>()?, other.values().cast::<T>()?);
        let (weights, rows) = (&weights[..], &rows[..]);
        parallel::for_rows(sums.view_mut().data::<T>(), width, 4 * cost, |first, sums| {
            if width == 1 && find.is_none() {
                let sum_of = |index| terms(index).fold(T::ZERO, |sum, (weight, row)| sum + weights[weight] * rows[row as usize]);
                return (first..).zip(sums).for_each(|(index, sum)| *sum = sum_of(index));
            }
            vectorized!(T, |_| for (index, sum) in (first..).zip(sums.chunks_mut(width)) {
                for (weight, row) in terms(index) {
                    let Some(place) = find.as_ref().map_or(Some(row as usize), |find| find(row)) else { continue };
                    let weight = weights[weight];
                    sum.iter_mut().zip(&rows[place * width..][..width]).for_each(|(sum, &x)| *sum += weight * x);
                }
            });
        });
    });
    Ok(sums)
}
