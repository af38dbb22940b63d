//! Softmax along the middle axis of an `(outer, len, inner)` array.
//!
//! The peak is subtracted before the scale is applied, since a scaled score might overflow, or round away a difference.

use mxide_tensor::Float;

use crate::vector::{MOST_LANES, Vector, VectorKernel, dispatch_once, fold_lanes};
use crate::{Maths, parallel, vectorized};

/// Columns that are normalised together when the axis is not the last.
const COLUMNS: usize = 64;
/// Rows up to this length go through each step together, as many as make so many elements.
pub(crate) const SHORT_ROW: usize = 512;
const CACHED: usize = 4096;

#[derive(Clone, Copy)]
pub struct Softmax<T> {
    pub len: usize,
    pub inner: usize,
    /// What the inputs are multiplied by: the reciprocal of a temperature, and negative for a softmin.
    pub scale: T,
    /// Whether to give logarithms of the probabilities.
    pub is_log: bool,
}

impl<T: Float> Softmax<T> {
    pub fn new(len: usize, inner: usize) -> Self {
        Self { len, inner, scale: T::ONE, is_log: false }
    }

    pub fn run(&self, input: &[T], output: &mut [T]) {
        let block = self.len * self.inner;
        parallel::for_rows(output, block, 4 * block, |first, output| {
            if self.inner == 1 && !self.is_log && self.len <= SHORT_ROW {
                let chunk = CACHED / self.len * self.len;
                for (input, output) in input[first * block..].chunks(chunk).zip(output.chunks_mut(chunk)) {
                    output.copy_from_slice(&input[..output.len()]);
                    self.in_place(output);
                }
                return;
            }
            let blocks = input[first * block..].chunks(block).zip(output.chunks_mut(block));
            vectorized!(T, |maths| for (input, output) in blocks {
                if self.inner == 1 { self.row(maths, input, output) } else { self.columns(maths, input, output) }
            });
        });
    }

    /// Gives the probabilities of whole rows. Their exponentials are one loop, which has no ragged end for each row.
    pub(crate) fn in_place(&self, scores: &mut [T]) {
        dispatch_once!([f32, f64] Rows<'_> -> (), Rows { len: self.len, scale: self.scale, scores });
    }

    /// Along the last axis, of which only the first elements count. The others become 0.
    pub fn run_on_prefixes(&self, input: &[T], lengths: &[f64], output: &mut [T]) {
        parallel::for_each_row(output, self.len, 4 * self.len, |row, output| {
            let (counted, rest) = output.split_at_mut(lengths[row] as usize);
            vectorized!(T, |maths| self.row(maths, &input[row * self.len..][..counted.len()], counted));
            rest.fill(T::ZERO);
        });
    }

    #[inline(always)]
    pub(crate) fn row(&self, maths: Maths, input: &[T], output: &mut [T]) {
        let sign = self.scale.signum();
        let peak =
            sign * maths.fold_pairs((input, input), T::LOWEST, |x, _| x * sign, |a, b| if a > b { a } else { b });
        for (output, &x) in output.iter_mut().zip(input) {
            *output = maths.exp((x - peak) * self.scale);
        }
        let total = T::of_f64(maths.long_sum((output, output), |term, _| term));
        if self.is_log {
            let log_total = maths.ln(total);
            output.iter_mut().zip(input).for_each(|(output, &x)| *output = (x - peak) * self.scale - log_total);
        } else {
            // The total is at least 1, and a division takes as long as the exponential.
            let share = total.recip();
            output.iter_mut().for_each(|output| *output *= share);
        }
    }

    #[inline(always)]
    fn columns(&self, maths: Maths, input: &[T], output: &mut [T]) {
        let sign = self.scale.signum();
        for first in (0..self.inner).step_by(COLUMNS) {
            let columns = first..self.inner.min(first + COLUMNS);
            let (mut peaks, mut totals) = ([T::LOWEST; COLUMNS], [T::ZERO; COLUMNS]);
            let rows = || input.chunks(self.inner).map(|row| &row[columns.clone()]);
            for row in rows() {
                peaks.iter_mut().zip(row).for_each(|(peak, &x)| *peak = maths.max(*peak, x * sign));
            }
            for (row, output) in rows().zip(output.chunks_mut(self.inner)) {
                for ((output, &x), (total, &peak)) in
                    output[first..].iter_mut().zip(row).zip(totals.iter_mut().zip(&peaks))
                {
                    let shifted = (x - peak * sign) * self.scale;
                    let term = maths.exp(shifted);
                    *output = if self.is_log { shifted } else { term };
                    *total += term;
                }
            }
            if self.is_log {
                for total in &mut totals {
                    *total = maths.ln(*total);
                }
            }
            for output in output.chunks_mut(self.inner) {
                for (output, &total) in output[columns.clone()].iter_mut().zip(&totals) {
                    *output = if self.is_log { *output - total } else { *output / total };
                }
            }
        }
    }
}

struct Rows<'a, T> {
    len: usize,
    scale: T,
    scores: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Self { len, scale, scores } = self;
        let maths = V::MATHS;
        let sign = V::splat(scale.signum());
        let highest = V::splat(T::HIGHEST);
        let (whole, rest) = (len - len % V::LANES, len % V::LANES);
        let mut lanes = [T::ZERO; MOST_LANES];
        lanes[rest..].fill(T::LOWEST);
        // SAFETY: no vector has more lanes than this array.
        let past_the_end = unsafe { V::load(lanes.as_ptr()) };
        for scores in scores.chunks_mut((CACHED / len).max(1) * len) {
            for row in scores.chunks_exact_mut(len).map(<[T]>::as_mut_ptr) {
                // SAFETY: the row has `whole + rest` elements.
                unsafe {
                    let last = V::load_first(row.add(whole), rest);
                    let mut peaks = last.mul_add(sign, past_the_end);
                    for at in (0..whole).step_by(V::LANES) {
                        peaks = V::load(row.add(at)).mul(sign).clamp(peaks, highest);
                    }
                    let peak = V::splat(fold_lanes(peaks, |a, b| if a > b { a } else { b })).mul(sign);
                    for at in (0..whole).step_by(V::LANES) {
                        V::load(row.add(at)).sub(peak).mul(V::splat(scale)).store(row.add(at));
                    }
                    last.sub(peak).mul(V::splat(scale)).store_first(row.add(whole), rest);
                }
            }
            for score in scores.iter_mut() {
                *score = maths.exp(*score);
            }
            for row in scores.chunks_exact_mut(len).map(<[T]>::as_mut_ptr) {
                // SAFETY: as above.
                unsafe {
                    let last = V::load_first(row.add(whole), rest);
                    let mut totals = last;
                    for at in (0..whole).step_by(V::LANES) {
                        totals = totals.add(V::load(row.add(at)));
                    }
                    let share = V::splat(fold_lanes(totals, |a, b| a + b).recip());
                    for at in (0..whole).step_by(V::LANES) {
                        V::load(row.add(at)).mul(share).store(row.add(at));
                    }
                    last.mul(share).store_first(row.add(whole), rest);
                }
            }
        }
    }
}
