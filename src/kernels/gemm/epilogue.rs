//! What happens to a product's results while they are still in registers or the nearest cache.

use std::mem::MaybeUninit;
use std::ops::Range;

use mxide_tensor::Float;

use super::Gate;
use crate::formula::{MAPPED_AT_ONCE, Program};
use crate::vector::{Vector, VectorKernel, dispatch_once};
use crate::vectorized;

#[derive(Clone, Copy, Default)]
pub enum Activation<'a, T> {
    #[default]
    None,
    /// Between a lower and an upper bound, which covers ReLU.
    Clamp(T, T),
    /// Each column's factor for negative values.
    Slopes(&'a [T]),
    Gated(Gate<T>),
    /// Of one input, and for f32 only.
    Formula(&'a Program),
}

/// `output = activation(product + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a, T> {
    /// Whether the output's old contents count as part of the product.
    pub accumulate: bool,
    /// One value for each column.
    pub bias: Option<&'a [T]>,
    /// Laid out as the output is.
    pub residual: Option<&'a [T]>,
    pub activation: Activation<'a, T>,
}

impl<T: Float> Activation<'_, T> {
    /// Applies it to some dense rows of `width` values, each of which starts at `column`.
    pub fn apply(&self, values: &mut [T], width: usize, column: usize) {
        match self {
            Self::None => {}
            Self::Formula(program) => program.map_in_place(bytemuck::cast_slice_mut(values)),
            _ => dispatch_once!(Rows<'_> -> (), Rows { activation: *self, values, width, column }),
        }
    }

    /// Whether a kernel that clamps its results has nothing more to do.
    pub(crate) fn is_at_most_clamp(&self) -> bool {
        matches!(self, Self::None | Self::Clamp(..))
    }

    /// Applies it to the same `columns` of a few rows, whose first values are at these offsets.
    ///
    /// # Safety
    /// Those values are valid, and nothing else uses them meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn apply_at<V: Vector<T>>(&self, start: *mut T, offsets: &[usize], columns: Range<usize>) {
        let width = columns.len();
        // SAFETY: the caller vouches for the rows, and the slice of the slopes is checked.
        unsafe {
            match *self {
                Self::None => {}
                Self::Clamp(low, high) => {
                    map_rows::<T, V>(
                        start,
                        offsets,
                        width,
                        #[inline(always)]
                        |x, _, _| x.clamp(V::splat(low), V::splat(high)),
                    );
                }
                Self::Slopes(slopes) => {
                    let slopes = slopes[columns].as_ptr();
                    map_rows::<T, V>(
                        start,
                        offsets,
                        width,
                        #[inline(always)]
                        |x, column, lanes| leaky(x, V::load_first(slopes.add(column), lanes)),
                    );
                }
                Self::Gated(gate) => map_rows::<T, V>(
                    start,
                    offsets,
                    width,
                    #[inline(always)]
                    |x, _, _| gate.apply(x),
                ),
                Self::Formula(program) => map_together(program, start, offsets, width),
            }
        }
    }
}

/// Negative values times their slopes.
#[inline(always)]
pub(crate) fn leaky<T: Float, V: Vector<T>>(x: V, slopes: V) -> V {
    let zero = V::splat(T::ZERO);
    x.clamp(V::splat(T::LOWEST), zero).mul_add(slopes, x.clamp(zero, V::splat(T::HIGHEST)))
}

/// `function` takes a vector, its first column and its number of lanes.
///
/// # Safety
/// As for [`Activation::apply_at`].
#[inline(always)]
unsafe fn map_rows<T, V: Vector<T>>(
    start: *mut T,
    offsets: &[usize],
    width: usize,
    function: impl Fn(V, usize, usize) -> V,
) {
    for &offset in offsets {
        let mut column = 0;
        while column < width {
            let lanes = V::LANES.min(width - column);
            // SAFETY: these lanes lie within a row, for which the caller vouches.
            unsafe {
                let at = start.add(offset + column);
                function(V::load_first(at, lanes), column, lanes).store_first(at, lanes);
            }
            column += V::LANES;
        }
    }
}

/// Each step of a program is a call, so short rows are gathered to share it.
///
/// # Safety
/// As for [`Activation::apply_at`].
unsafe fn map_together<T: Float>(program: &Program, start: *mut T, offsets: &[usize], width: usize) {
    assert!(width <= MAPPED_AT_ONCE);
    let mut gathered = [MaybeUninit::<T>::uninit(); MAPPED_AT_ONCE];
    let gathered = gathered.as_mut_ptr().cast::<T>();
    for offsets in offsets.chunks(MAPPED_AT_ONCE / width) {
        // SAFETY: the caller vouches for the rows, these few fit in `gathered`, and only what was copied is read.
        unsafe {
            let rows =
                || offsets.iter().enumerate().map(|(row, &offset)| (start.add(offset), gathered.add(row * width)));
            rows().for_each(|(row, copy)| copy.copy_from_nonoverlapping(row, width));
            let values = std::slice::from_raw_parts_mut(gathered, offsets.len() * width);
            program.map_in_place(bytemuck::cast_slice_mut(values));
            rows().for_each(|(row, copy)| row.copy_from_nonoverlapping(copy, width));
        }
    }
}

struct Rows<'a, T> {
    activation: Activation<'a, T>,
    values: &'a mut [T],
    width: usize,
    column: usize,
}

impl<T: Float> VectorKernel<T> for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        // Only slopes tell one column from another.
        let width = if matches!(self.activation, Activation::Slopes(_)) { self.width } else { self.values.len() };
        for row in self.values.chunks_mut(width.max(1)) {
            // SAFETY: the row is a slice of that length, which is borrowed here alone.
            unsafe { self.activation.apply_at::<V>(row.as_mut_ptr(), &[0], self.column..self.column + row.len()) };
        }
    }
}

impl<'a, T: Float> Epilogue<'a, T> {
    /// Adds the product to the output, and does no more.
    pub fn accumulating() -> Self {
        Self { accumulate: true, ..Self::default() }
    }

    pub fn with_bias(bias: Option<&'a [T]>) -> Self {
        Self { bias, ..Self::default() }
    }

    pub(crate) fn is_nothing(&self) -> bool {
        !self.accumulate
            && self.bias.is_none()
            && self.residual.is_none()
            && matches!(self.activation, Activation::None)
    }

    /// The epilogue of the output's columns from `first` on.
    pub(crate) fn skip_columns(&self, first: usize) -> Self {
        let activation = match self.activation {
            Activation::Slopes(slopes) => Activation::Slopes(&slopes[first..]),
            other => other,
        };
        let skip = |values: &'a [T]| &values[first..];
        Self { accumulate: self.accumulate, bias: self.bias.map(skip), residual: self.residual.map(skip), activation }
    }

    /// Finishes the products in part of a row, which starts at `column` and at `offset` in the output.
    pub(crate) fn finish(&self, values: &mut [T], column: usize, offset: usize) {
        let terms = [self.bias.map(|bias| &bias[column..]), self.residual.map(|residual| &residual[offset..])];
        for term in terms.into_iter().flatten() {
            vectorized!(T, |_| values.iter_mut().zip(term).for_each(|(value, &term)| *value += term));
        }
        self.activation.apply(values, values.len(), column);
    }
}
