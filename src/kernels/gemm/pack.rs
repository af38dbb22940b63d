//! The layout of a right factor: panels of columns, each row-major, the last padded with zeros to whole vectors.

use mxide_tensor::Float;

use super::Matrix;
use crate::transpose::transpose;
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch};
use crate::{parallel, vectorized};

/// The panel geometry for this processor.
#[derive(Clone, Copy)]
pub struct Panels {
    pub lanes: usize,
    pub width: usize,
}

impl Panels {
    pub fn of<T: Float>() -> Self {
        struct Measure;
        impl<T> VectorKernel<T> for Measure {
            type Output = Panels;

            #[inline(always)]
            fn run<V: Vector<T>>(self) -> Panels {
                Panels { lanes: V::LANES, width: V::LANES * V::PER_ROW }
            }
        }
        dispatch::<T, _>(Measure)
    }
}

#[derive(Clone, Copy)]
pub struct Packed<'a, T> {
    pub(crate) data: &'a [T],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl<'a, T: Float> Packed<'a, T> {
    /// Views what [`pack`] made of a `rows × columns` matrix.
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self { data: &data[..packed_len::<T>(rows, columns)], rows, columns }
    }
}

/// The elements that a packed `rows × columns` matrix takes.
pub fn packed_len<T: Float>(rows: usize, columns: usize) -> usize {
    rows.saturating_mul(columns.next_multiple_of(Panels::of::<T>().lanes))
}

pub fn pack<T: Float>(matrix: Matrix<T>, packed: &mut [T]) {
    let Matrix { data, rows, columns, row_stride, column_stride } = matrix;
    if row_stride == 1 && column_stride != 1 {
        return pack_transposed(matrix.t(), packed, 1);
    }
    let Panels { lanes, width } = Panels::of::<T>();
    let target = Disjoint::new(&mut packed[..packed_len::<T>(rows, columns)]);
    parallel::for_each(parallel::ranges(rows, columns), |task| {
        // A few rows at a time, so that both sides are walked in long runs.
        vectorized!(T, |_| for band in task.clone().step_by(8) {
            for first in (0..columns).step_by(width) {
                let used = width.min(columns - first);
                let padded = used.next_multiple_of(lanes);
                for row in band..task.end.min(band + 8) {
                    // SAFETY: within the packed length, and each task has its own rows.
                    let target =
                        unsafe { std::slice::from_raw_parts_mut(target.at(first * rows + row * padded), padded) };
                    let source = &data[row * row_stride + first * column_stride..];
                    // A copy of a known length needs no call.
                    if let (1, Ok(target), Some(source)) = (
                        column_stride,
                        <&mut [T; 64]>::try_from(&mut *target),
                        source.first_chunk().filter(|_| used == 64),
                    ) {
                        *target = *source;
                        continue;
                    }
                    if column_stride == 1 {
                        target[..used].copy_from_slice(&source[..used]);
                    } else {
                        (0..used).for_each(|column| target[column] = source[column * column_stride]);
                    }
                    target[used..].fill(T::ZERO);
                }
            }
        });
    });
}

/// Packs the transpose of a matrix with dense rows, each of which is read as `[channel][tap]` and packed as
/// `[tap][channel]`: the order of a convolution's weights and of its channels-last patches.
pub fn pack_transposed<T: Float>(matrix: Matrix<T>, packed: &mut [T], taps: usize) {
    const DEPTH: usize = 512;
    let (depth, columns) = (matrix.columns, matrix.rows);
    assert!(depth % taps == 0 && (matrix.column_stride == 1 || depth <= 1));
    let Panels { lanes, width } = Panels::of::<T>();
    let target = Disjoint::new(&mut packed[..packed_len::<T>(depth, columns)]);
    let packed_rows: Vec<usize> =
        (0..depth / taps).flat_map(|channel| (channel..depth).step_by(depth / taps)).collect();
    let pieces = depth.div_ceil(DEPTH);
    parallel::for_each(parallel::ranges(columns.div_ceil(width) * pieces, width * depth.min(DEPTH)), |tasks| {
        for (first, start) in tasks.map(|task| (task / pieces * width, task % pieces * DEPTH)) {
            let (used, len) = (width.min(columns - first), DEPTH.min(depth - start));
            let padded = used.next_multiple_of(lanes);
            let target_row = |row: usize| target.at(first * depth + packed_rows[start + row] * padded);
            // SAFETY: `packed_rows` is a permutation, so each task has its own rows of a panel.
            unsafe {
                transpose(
                    &matrix.data[first * matrix.row_stride + start..],
                    matrix.row_stride,
                    (used, len),
                    target_row,
                );
                (0..len)
                    .filter(|_| padded > used)
                    .for_each(|row| target_row(row).add(used).write_bytes(0, padded - used));
            }
        }
    });
}
