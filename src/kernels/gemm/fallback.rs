//! Products on a processor that has no tile of ours. matrixmultiply has kernels for some of those, such as AVX alone.

use mxide_tensor::{DType, Float, Result, Scratch};

use super::Matrix;
use crate::epilogue::Output;
use crate::parallel;

impl<T> Matrix<'_, T> {
    /// The distances between rows and between columns, once the last element is known to lie within the data.
    fn checked_strides(&self) -> (isize, isize) {
        let last_row = (self.rows - 1).saturating_mul(self.row_stride);
        let last = last_row.saturating_add((self.columns - 1).saturating_mul(self.column_stride));
        assert!(last < self.data.len());
        (self.row_stride as isize, self.column_stride as isize)
    }
}

/// As [`matmul`](super::matmul), for factors that are not empty, and an output that is borrowed here alone.
pub fn matmul<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &Output<T>) -> Result<()> {
    let (depth, columns) = (b.rows, b.columns);
    let (a_row, a_column) = a.checked_strides();
    let (b_row, b_column) = b.checked_strides();
    // Each task packs `b` anew, so a thread gets only one.
    let rows_per_task =
        parallel::units_per_task(a.rows, depth * columns).max(a.rows.div_ceil(mxide_engine::thread_count()));
    parallel::try_for_each((0..a.rows).step_by(rows_per_task), |first| {
        let rows = rows_per_task.min(a.rows - first);
        let mut sums = Scratch::<T>::new(rows * columns)?;
        let left = a.data[first * a.row_stride..].as_ptr();
        macro_rules! multiply {
            ($gemm:path) => {{
                let (left, right, product) = (left.cast(), b.data.as_ptr().cast(), sums.as_mut_ptr().cast());
                // SAFETY: the strides stay within the factors, the sums are dense, and `T` is this function's type.
                unsafe {
                    $gemm(
                        rows,
                        depth,
                        columns,
                        1.0,
                        left,
                        a_row,
                        a_column,
                        right,
                        b_row,
                        b_column,
                        0.0,
                        product,
                        columns as isize,
                        1,
                    )
                }
            }};
        }
        match T::DTYPE {
            DType::F32 => multiply!(matrixmultiply::sgemm),
            DType::F64 => multiply!(matrixmultiply::dgemm),
            other => unreachable!("{other} is not computed in"),
        }
        for (row, sums) in (first..).zip(sums.chunks(columns)) {
            // SAFETY: each task has its own rows.
            unsafe { output.store_row(sums, row * columns, 0) };
        }
        Ok(())
    })
}
