//! Softmax along the middle axis of an `(outer, len, inner)` array.
//!
//! The peak is subtracted before the scale is applied, since a scaled score might overflow, or round away a difference.

use mxide_tensor::Float;

use crate::vector::{MOST_LANES, Vector, VectorKernel, dispatch_once, fold_lanes, zip_lanes};
use crate::{Maths, parallel, vectorized};

/// Columns that are normalised together when the axis is not the last.
const COLUMNS: usize = 64;
/// Longer rows are summed in f64.
const SHORT_ROW: usize = 1024;
/// The most rows, and elements, that go through each step together.
const GROUP_ROWS: usize = 16;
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

    /// Gives the probabilities of whole rows.
    pub(crate) fn in_place(&self, scores: &mut [T]) {
        if !scores.is_empty() {
            dispatch_once!([f32, f64] Rows<'_> -> (), Rows { len: self.len, scale: self.scale, scores });
        }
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
    fn row(&self, maths: Maths, input: &[T], output: &mut [T]) {
        let sign = self.scale.signum();
        let peak = sign * maths.fold_pairs((input, input), T::LOWEST, |x, _| x * sign, greater);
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
        let sign = V::splat(scale.signum());
        // The last vector of a row has from one lane to all.
        let whole = (len - 1) / V::LANES * V::LANES;
        let rest = len - whole;
        let mut lanes = [T::ZERO; MOST_LANES];
        lanes[rest..].fill(T::LOWEST);
        // SAFETY: no vector has more lanes than this array.
        let past_the_end = unsafe { V::load(lanes.as_ptr()) };
        macro_rules! lanewise {
            ($left:expr, $right:expr, |$a:pat_param, $b:pat_param| $value:expr) => {
                zip_lanes::<T, V>(
                    $left,
                    $right,
                    #[inline(always)]
                    |$a, $b| $value,
                )
            };
        }
        // Each step goes through several rows, so that their chains of dependent instructions overlap.
        for group in scores.chunks_mut((CACHED / len).clamp(1, GROUP_ROWS) * len) {
            let mut peaks = [T::ZERO; GROUP_ROWS];
            let mut shares = [T::ZERO; GROUP_ROWS];
            // SAFETY: each row has `whole + rest` elements.
            unsafe {
                for (row, peak) in group.chunks_exact(len).map(<[T]>::as_ptr).zip(&mut peaks) {
                    let mut highest = V::load_first(row.add(whole), rest).mul_add(sign, past_the_end);
                    for at in (0..whole).step_by(V::LANES) {
                        highest = lanewise!(V::load(row.add(at)).mul(sign), highest, |a, b| greater(a, b));
                    }
                    *peak = fold_lanes(highest, greater) * scale.signum();
                }
                let rows = group.chunks_exact_mut(len).map(<[T]>::as_mut_ptr);
                for ((row, peak), share) in rows.zip(peaks).zip(&mut shares) {
                    let (peak, scale) = (V::splat(peak), V::splat(scale));
                    let mut totals = V::splat(T::ZERO);
                    for at in (0..whole).step_by(V::LANES) {
                        let terms =
                            lanewise!(V::load(row.add(at)).sub(peak), scale, |x, scale| V::MATHS.raised_exp(x * scale));
                        terms.store(row.add(at));
                        totals = totals.add(terms);
                    }
                    let last = V::load_first(row.add(whole), rest).sub(peak).mul(scale);
                    let terms = lanewise!(last, past_the_end, |x, end| V::MATHS.raised_exp(if end < T::ZERO {
                        end
                    } else {
                        x
                    }));
                    terms.store_first(row.add(whole), rest);
                    *share = fold_lanes(totals.add(terms), |a, b| a + b).recip();
                }
                for (row, share) in group.chunks_exact_mut(len).map(<[T]>::as_mut_ptr).zip(shares) {
                    for at in (0..whole).step_by(V::LANES) {
                        V::load(row.add(at)).mul(V::splat(share)).store(row.add(at));
                    }
                    V::load_first(row.add(whole), rest).mul(V::splat(share)).store_first(row.add(whole), rest);
                }
            }
        }
    }
}

/// It may lose a NaN, which comes back with its own exponential.
#[inline(always)]
fn greater<T: Float>(a: T, b: T) -> T {
    if a > b { a } else { b }
}
