//! Matrix products.
//!
//! The right factor is packed into panels of columns, once if it is a weight. The left factor is read where it lies,
//! through tables of offsets, which lets a convolution be a product without copying its input's patches.

mod driver;
mod fallback;
mod kernels;
mod pack;
#[cfg(target_arch = "x86_64")]
mod skipping;
mod small;
#[cfg(test)]
mod tests;
mod thin;
mod tile;

use std::ops::Range;

pub(crate) use driver::{IntegerHooks, Offsets, Patches, Product, Scales, TileSums};
pub(crate) use kernels::{Domain, Int8Kernel, Kernel, bfloat16_kernels, float_kernels, int8_kernels, int16_kernels};
use mxide_tensor::{Float, Result, Scratch};
pub use pack::Packed;
pub(crate) use pack::PanelLayout;
pub(crate) use small::SmallProduct;
pub(crate) use thin::FEW_ROWS_BY_COLUMNS;

use crate::epilogue::{Epilogue, Output};
use crate::strided::{Axis, Window, gather};
use crate::{Isa, parallel};

/// The most elements of a right factor that all threads pack together, and then share.
const MOST_SHARED: usize = 1 << 20;
/// As many for one thread alone, in whose second-level cache they stay.
const MOST_PRIVATE: usize = 1 << 15;
/// With no more rows, each panel is used by one task, which had better pack it too.
const MOST_ROWS_PACKING_ALONE: usize = 96;

/// A matrix with any distance between its rows and between its columns.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// A dense row-major matrix.
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns)
    }

    pub fn strided(data: &'a [T], rows: usize, columns: usize, row_stride: usize) -> Self {
        Self { data, rows, columns, row_stride, column_stride: 1 }
    }

    /// The transpose.
    pub fn t(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    pub fn t_if(self, is_transposed: bool) -> Self {
        if is_transposed { self.t() } else { self }
    }

    fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let start = rows.start * self.row_stride + columns.start * self.column_stride;
        Self { data: &self.data[start.min(self.data.len())..], rows: rows.len(), columns: columns.len(), ..self }
    }

    fn into_patches(self) -> Patches<'a, T> {
        let rows = Offsets::Every(self.row_stride);
        Patches {
            data: self.data,
            count: self.rows,
            rows,
            runs: &[0],
            run_len: self.columns,
            stride: self.column_stride,
        }
    }
}

/// Sets the dense row-major `output` to `a × b`, finished by the epilogue.
pub fn matmul<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
    matmul_into(a, b, Output::new(output, b.columns, epilogue))
}

pub(crate) fn matmul_into<T: Float>(a: Matrix<T>, b: Matrix<T>, output: Output<T>) -> Result<()> {
    assert_eq!((a.columns, a.rows.checked_mul(b.columns)), (b.rows, Some(output.len())));
    assert_eq!(output.columns(), b.columns);
    if output.len() == 0 {
        return Ok(());
    }
    if a.columns > 0 && thin::multiply(a, b, &output)? {
        return Ok(());
    }
    if a.columns > 0 && Isa::current() == Isa::Portable {
        return fallback::matmul(a, b, &output);
    }
    with_near_columns(a, b.columns, |a| pack_and_multiply(a, b, &output))
}

/// As [`matmul`], with a right factor that is already packed.
pub fn matmul_packed<T: Float>(a: Matrix<T>, b: &Packed<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
    assert_eq!(a.rows.checked_mul(b.columns()), Some(output.len()));
    let output = Output::new(output, b.columns(), epilogue);
    with_near_columns(a, b.columns(), |a| {
        // SAFETY: the rows are dense, and the output is borrowed here alone.
        unsafe { Product::new(a.into_patches(), b, &output).run(&float_kernels()[0]) };
        Ok(())
    })
}

/// Walking down the columns of a large matrix misses the cache at every step, once for each panel of the right factor.
/// So such a left factor is copied first.
fn with_near_columns<T: Float>(
    a: Matrix<T>,
    columns: usize,
    multiply: impl FnOnce(Matrix<T>) -> Result<()>,
) -> Result<()> {
    if a.column_stride <= 32 || a.columns <= 32 || columns <= 128 {
        return multiply(a);
    }
    let mut dense = Scratch::new(a.rows * a.columns)?;
    let axes = [(a.rows, a.row_stride), (a.columns, a.column_stride)];
    let axes = axes.iter().map(|&(len, stride)| Axis { len, stride: stride as isize }).collect();
    gather(a.data, &Window { offset: 0, axes }, &mut dense);
    multiply(Matrix::new(&dense, a.rows, a.columns))
}

/// Packs the right factor a block at a time, so that a large one is not copied whole. `output` is borrowed here alone.
fn pack_and_multiply<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &Output<T>) -> Result<()> {
    let width = PanelLayout::of::<T>().width;
    let threads = parallel::available_threads();
    let packs_alone = a.rows <= MOST_ROWS_PACKING_ALONE && b.columns >= 2 * threads * width;
    let room = if packs_alone { MOST_PRIVATE } else { MOST_SHARED };
    // A block of a row-major factor is wide, so that it is read in long runs.
    let least_columns = if packs_alone && b.column_stride != 1 { width } else { (4 * width).min(b.columns) };
    let passes = if output.holds_partial_sums() { (b.rows * least_columns).div_ceil(room).max(1) } else { 1 };
    let depth = b.rows.div_ceil(passes);
    let most_columns = if packs_alone { b.columns.div_ceil(2 * threads) } else { b.columns };
    let strip = (room / depth.max(1)).min(most_columns).next_multiple_of(width).max(width);
    let multiply_strip = |first: usize| {
        let columns = first..b.columns.min(first + strip);
        (0..passes).try_for_each(|pass| {
            let inner = b.rows * pass / passes..b.rows * (pass + 1) / passes;
            let packed = Packed::new(b.block(inner.clone(), columns.clone()))?;
            let output = output.for_pass(pass == 0, pass + 1 == passes);
            let product = Product::new(a.block(0..a.rows, inner).into_patches(), &packed, &output);
            // SAFETY: the rows are dense, and each strip has its own columns.
            unsafe { Product { first_column: first, ..product }.run(&float_kernels()[0]) };
            Ok(())
        })
    };
    let mut strips = (0..b.columns).step_by(strip);
    if packs_alone { parallel::try_for_each(strips, multiply_strip) } else { strips.try_for_each(multiply_strip) }
}
