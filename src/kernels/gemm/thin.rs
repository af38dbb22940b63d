//! Products whose right factor is used so few times that packing it would take longer than multiplying.

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::{Epilogue, Matrix};
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch_once};
use crate::{Maths, parallel, vectorized};

/// With more rows, a packed tile reads the right factor sooner.
const FEW_ROWS: usize = 3;
/// With no more rows and columns than this, a tile would be mostly padding.
const NARROW: usize = 8;
/// Steps that take less time than setting up a tile.
const TINY: usize = 256;
/// The depth of a task. It is fixed, so that the order of the sums does not depend on the threads.
const DEPTH: usize = 512;
/// The columns of a task, whose sums stay in the nearest cache.
const STRIP: usize = 1024;

/// Computes a product that is not empty, if it is of a kind for this file. Returns whether it was.
pub fn multiply<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<bool> {
    let is_tiny = a.rows.saturating_mul(a.columns).saturating_mul(b.columns.div_ceil(NARROW)) <= TINY;
    if is_tiny && epilogue.is_nothing() && (b.column_stride == 1 || b.columns <= NARROW) {
        dispatch_once!(Tiny<'_> -> (), Tiny { a, b, output });
    } else if a.rows <= NARROW && b.columns <= NARROW && a.columns >= DEPTH {
        by_parts(a, b, output, epilogue, narrow_part)?;
    } else if a.rows <= FEW_ROWS && a.column_stride == 1 && b.row_stride == 1 {
        dot_products(a, b, output, epilogue);
    } else if a.rows <= FEW_ROWS && b.column_stride == 1 && b.columns > 4 * NARROW {
        by_parts(a, b, output, epilogue, wide_part)?;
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

fn dot_products<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &mut [T], epilogue: &Epilogue<T>) {
    let target = Disjoint::new(output);
    parallel::for_each(parallel::ranges(b.columns, a.rows * a.columns), |columns| {
        // SAFETY: `matmul` checked the output's length, and no other task has these columns.
        let part = |row: usize| unsafe {
            std::slice::from_raw_parts_mut(target.at(row * b.columns + columns.start), columns.len())
        };
        vectorized!(T, |maths| for (index, column) in columns.clone().enumerate() {
            let right = &b.data[column * b.column_stride..][..a.columns];
            for row in 0..a.rows {
                let product = maths.dot(&a.data[row * a.row_stride..][..a.columns], right);
                let output = &mut part(row)[index];
                *output = if epilogue.accumulate { *output + product } else { product };
            }
        });
        (0..a.rows).for_each(|row| epilogue.finish(part(row), columns.start, row * b.columns + columns.start));
    });
}

/// Sets the dense sums of some of the depth, for some columns.
type Part<T> = fn(Matrix<T>, Matrix<T>, Range<usize>, Range<usize>, &mut [T]);

/// The output is too small to share among the threads, so the depth is.
fn by_parts<T: Float>(
    a: Matrix<T>,
    b: Matrix<T>,
    output: &mut [T],
    epilogue: &Epilogue<T>,
    part: Part<T>,
) -> Result<()> {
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

    if !epilogue.accumulate {
        output.fill(T::ZERO);
    }
    vectorized!(T, |_| for (task, sums) in sums.chunks(a.rows * width).enumerate() {
        let columns = columns_of(task % strips);
        for (output, sums) in output.chunks_mut(b.columns).zip(sums.chunks(columns.len())) {
            output[columns.clone()].iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum);
        }
    });
    for (row, output) in output.chunks_mut(b.columns).enumerate() {
        epilogue.finish(output, 0, row * b.columns);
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
