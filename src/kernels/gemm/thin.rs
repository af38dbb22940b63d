//! Products whose right factor is used so few times that packing it would take longer than multiplying.

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::Matrix;
use crate::epilogue::Output;
use crate::vector::{MOST_LANES, Vector, VectorKernel, add_groups, dispatch_once, lanes_of};
use crate::{Maths, parallel, vectorized};

/// With more rows, a packed tile reads a row-major right factor sooner.
const FEW_ROWS: usize = 3;
/// The same for a right factor that lies by columns, as a dense layer's weights do, whose packing is a transpose.
pub const FEW_ROWS_BY_COLUMNS: usize = 16;
/// With no more rows and columns than this, a tile would be mostly padding.
const NARROW: usize = 8;
/// Steps that take less time than setting up a tile.
const TINY: usize = 256;
/// The depth of a task. It is fixed, so that the order of the sums does not depend on the threads.
const DEPTH: usize = 512;
/// The columns of a task, whose sums stay in the nearest cache.
const STRIP: usize = 1024;
/// The columns whose dot products are finished together.
const DOT_STRIP: usize = 128;

/// Computes a product that is not empty, if it is of a kind for this file. Returns whether it was. The output is borrowed
/// here alone.
pub fn multiply<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &Output<T>) -> Result<bool> {
    let is_tiny = a.rows.saturating_mul(a.columns).saturating_mul(b.columns.div_ceil(NARROW)) <= TINY;
    // Adding up the lanes of a dot product takes as long as 64 elements of its depth.
    let most_dotted_rows = if a.columns >= 64 { FEW_ROWS_BY_COLUMNS } else { FEW_ROWS };
    if is_tiny && output.is_plain() && (b.column_stride == 1 || b.columns <= NARROW) {
        // SAFETY: a plain output has `len` elements of `T`.
        let output = unsafe { std::slice::from_raw_parts_mut(output.address(0).cast(), output.len()) };
        dispatch_once!([f32, f64] Tiny<'_> -> (), Tiny { a, b, output });
    } else if a.rows <= NARROW && b.columns <= NARROW && a.columns >= DEPTH {
        by_parts(a, b, output, narrow_part)?;
    } else if a.rows <= most_dotted_rows && a.column_stride == 1 && b.row_stride == 1 {
        parallel::for_each(parallel::ranges(b.columns.div_ceil(4), (4 + a.rows) * a.columns), |groups| {
            let columns = 4 * groups.start..b.columns.min(4 * groups.end);
            dispatch_once!([f32, f64] Dots<'_> -> (), Dots { a, b, columns, output });
        });
    } else if a.rows <= FEW_ROWS && b.column_stride == 1 && b.columns > 4 * NARROW {
        by_parts(a, b, output, wide_part)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

impl<T: Copy> Matrix<'_, T> {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> T {
        self.data[row * self.row_stride + column * self.column_stride]
    }
}

struct Tiny<'a, T> {
    a: Matrix<'a, T>,
    b: Matrix<'a, T>,
    output: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Tiny<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Self { a, b, output } = self;
        for (row, output) in output.chunks_exact_mut(b.columns).enumerate() {
            if b.column_stride != 1 {
                for (column, output) in output.iter_mut().enumerate() {
                    *output = (0..b.rows).fold(T::ZERO, |sum, step| sum + a.at(row, step) * b.at(step, column));
                }
                continue;
            }
            for (first, output) in (0..).step_by(V::LANES).zip(output.chunks_mut(V::LANES)) {
                let mut sum = V::splat(T::ZERO);
                for step in 0..b.rows {
                    let factors = &b.data[step * b.row_stride + first..][..output.len()];
                    // SAFETY: these lanes are a slice.
                    let factors = unsafe { V::load_first(factors.as_ptr(), factors.len()) };
                    sum = V::splat(a.at(row, step)).mul_add(factors, sum);
                }
                // SAFETY: these lanes are a slice.
                unsafe { sum.store_first(output.as_mut_ptr(), output.len()) };
            }
        }
    }
}

/// Some columns of a product whose factors both lie along the depth. Each has its own task.
struct Dots<'a, T> {
    a: Matrix<'a, T>,
    b: Matrix<'a, T>,
    columns: Range<usize>,
    output: &'a Output<'a, T>,
}

impl<T: Float> VectorKernel<T> for Dots<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let mut sums = [[T::ZERO; DOT_STRIP]; FEW_ROWS_BY_COLUMNS];
        for first in self.columns.clone().step_by(DOT_STRIP) {
            let strip = first..self.columns.end.min(first + DOT_STRIP);
            for column in strip.clone().step_by(4) {
                let mut row = 0;
                while row < self.a.rows {
                    let sums = &mut sums[row..];
                    row += match self.a.rows - row {
                        1 => self.tile::<V, 1>(row, column, sums, column - first),
                        3.. if const { V::PER_ROW > 2 } => self.tile::<V, 4>(row, column, sums, column - first),
                        _ => self.tile::<V, 2>(row, column, sums, column - first),
                    };
                }
            }
            for (row, sums) in sums[..self.a.rows].iter().enumerate() {
                // SAFETY: no other task has these columns.
                unsafe { self.output.store_row(&sums[..strip.len()], row * self.b.columns, first) };
            }
        }
    }
}

impl<T: Float> Dots<'_, T> {
    /// Puts the products of `R` rows and four columns at `place` in the first rows of `sums`, and returns `R`. Rows and
    /// columns past the end repeat the last.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn tile<V: Vector<T>, const R: usize>(
        &self,
        row: usize,
        column: usize,
        sums: &mut [[T; DOT_STRIP]],
        place: usize,
    ) -> usize {
        let Self { a, b, .. } = self;
        let depth = a.columns;
        let left: [_; R] =
            std::array::from_fn(|next| a.data[(row + next).min(a.rows - 1) * a.row_stride..][..depth].as_ptr());
        let right: [_; 4] = std::array::from_fn(|next| {
            b.data[(column + next).min(b.columns - 1) * b.column_stride..][..depth].as_ptr()
        });
        let mut partial = [[V::splat(T::ZERO); 4]; R];
        macro_rules! add_products {
            ($at:expr, $lanes:expr) => {
                for column in 0..4 {
                    // SAFETY: these lanes are within the depth, to which each row and column was sliced.
                    unsafe {
                        let weights = V::load_first(right[column].add($at), $lanes);
                        for row in 0..R {
                            partial[row][column] =
                                V::load_first(left[row].add($at), $lanes).mul_add(weights, partial[row][column]);
                        }
                    }
                }
            };
        }
        let whole = depth - depth % V::LANES;
        for at in (0..whole).step_by(V::LANES) {
            add_products!(at, V::LANES);
        }
        if whole < depth {
            add_products!(whole, depth - whole);
        }
        let partial = partial.as_flattened();
        let mut totals = [T::ZERO; 2 * MOST_LANES];
        for first in (0..4 * R).step_by(V::LANES) {
            let vectors = &partial[first..(4 * R).min(first + V::LANES)];
            totals[first..][..MOST_LANES].copy_from_slice(&lanes_of(add_groups(vectors, V::LANES)));
        }
        for (sums, totals) in sums.iter_mut().zip(totals[..4 * R].chunks(4)) {
            sums[place..][..4].copy_from_slice(totals);
        }
        R
    }
}

/// Sets the dense sums of some of the depth, for some columns.
type PartialProduct<T> = fn(Matrix<T>, Matrix<T>, Range<usize>, Range<usize>, &mut [T]);

/// The output is too small to share among the threads, so the depth is.
fn by_parts<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &Output<T>, part: PartialProduct<T>) -> Result<()> {
    let parts = b.rows.div_ceil(DEPTH);
    let width = b.columns.div_ceil(b.columns.div_ceil(STRIP));
    let strips = b.columns.div_ceil(width);
    let columns_of = |strip: usize| strip * width..b.columns.min((strip + 1) * width);
    let mut sums = Scratch::new(parts * strips * a.rows * width)?;
    parallel::for_each_row(&mut sums, a.rows * width, DEPTH.min(b.rows) * width, |task, sums| {
        let first = task / strips * DEPTH;
        let columns = columns_of(task % strips);
        let sums = &mut sums[..a.rows * columns.len()];
        part(a, b, first..b.rows.min(first + DEPTH), columns, sums);
    });

    let (totals, rest) = sums.split_at_mut(strips * a.rows * width);
    vectorized!(T, |_| for part in rest.chunks(totals.len()) {
        totals.iter_mut().zip(part).for_each(|(total, &sum)| *total += sum);
    });
    for (strip, totals) in totals.chunks(a.rows * width).enumerate() {
        let columns = columns_of(strip);
        for (row, totals) in totals.chunks(columns.len()).take(a.rows).enumerate() {
            // SAFETY: the output is borrowed here alone.
            unsafe { output.store_row(totals, row * b.columns, columns.start) };
        }
    }
    Ok(())
}

/// Adds up rows of the right factor, four at a time.
fn wide_part<T: Float>(a: Matrix<T>, b: Matrix<T>, depth: Range<usize>, columns: Range<usize>, sums: &mut [T]) {
    #[inline(always)]
    fn add<T: Float, const N: usize>(maths: Maths, [a, b]: [Matrix<T>; 2], first: [usize; 2], sums: &mut [T]) {
        let [step, column] = first;
        let width = sums.len() / a.rows;
        let rights: [_; N] = std::array::from_fn(|next| &b.data[(step + next) * b.row_stride + column..][..width]);
        for (row, sums) in sums.chunks_exact_mut(width).enumerate() {
            let factors: [_; N] = std::array::from_fn(|next| a.at(row, step + next));
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum = (0..N).fold(*sum, |sum, next| maths.mul_add(factors[next], rights[next][at], sum));
            }
        }
    }
    sums.fill(T::ZERO);
    let grouped_end = depth.end - depth.len() % 4;
    vectorized!(T, |maths| {
        for step in (depth.start..grouped_end).step_by(4) {
            add::<T, 4>(maths, [a, b], [step, columns.start], sums);
        }
        for step in grouped_end..depth.end {
            add::<T, 1>(maths, [a, b], [step, columns.start], sums);
        }
    });
}

#[inline(always)]
fn take_every<T: Copy>(stride: usize, values: &[T], taken: &mut [T]) {
    let Some((last, taken)) = taken.split_last_mut() else { return };
    taken.iter_mut().zip(values.chunks_exact(stride)).for_each(|(taken, values)| *taken = values[0]);
    *last = values[values.len() - 1];
}

/// Vectors run along the depth, so a factor that does not lie that way is copied.
fn narrow_part<T: Float>(a: Matrix<T>, b: Matrix<T>, depth: Range<usize>, _: Range<usize>, sums: &mut [T]) {
    fn line<'a, T: Float>(of: &Matrix<'a, T>, row: usize, depth: &Range<usize>, copy: &'a mut [T; DEPTH]) -> &'a [T] {
        let values = &of.data[row * of.row_stride + depth.start * of.column_stride..];
        if of.column_stride == 1 {
            return &values[..depth.len()];
        }
        let copy = &mut copy[..depth.len()];
        let values = &values[..=(depth.len() - 1) * of.column_stride];
        // A stride that the compiler knows becomes shuffles.
        vectorized!(T, |_| match of.column_stride {
            2 => take_every(2, values, copy),
            3 => take_every(3, values, copy),
            4 => take_every(4, values, copy),
            stride => copy.iter_mut().enumerate().for_each(|(step, copy)| *copy = values[step * stride]),
        });
        copy
    }
    let [mut left_copy, mut right_copy] = [[T::ZERO; DEPTH]; 2];
    for column in 0..b.columns {
        let right = line(&b.t(), column, &depth, &mut right_copy);
        for row in 0..a.rows {
            let left = line(&a, row, &depth, &mut left_copy);
            sums[row * b.columns + column] = vectorized!(T, |maths| maths.dot(left, right));
        }
    }
}
