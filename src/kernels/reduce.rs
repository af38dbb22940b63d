//! Sums, products and extremes along axes. Results do not depend on the number of threads.

use mxide_tensor::{DType, Float, Number, Result, Scratch, Shape};

use crate::vector::{MOST_LANES, Vector, VectorKernel, dispatch_once, fold_lanes, max_lanes};
use crate::{Maths, parallel, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    /// NaN if any element is.
    Max,
    Min,
}

/// Columns whose running results fit in registers or the nearest cache.
const COLUMNS: usize = 256;
/// Elements that one task reduces when there are too few results to keep the threads busy.
const PIECE: usize = 1 << 16;

/// Reduces the axes where `kept` has 1 and `shape` does not. `kept` may lack leading axes, which are reduced too.
pub fn reduce<T: Number>(how: Reduction, input: &[T], shape: &Shape, kept: &Shape, output: &mut [T]) -> Result<()> {
    let kept_dim = |axis: usize| (axis + kept.len()).checked_sub(shape.len()).map_or(1, |axis| kept[axis]);
    let is_reduced = |axis: usize| kept_dim(axis) != shape[axis];
    let Some(last) = (0..shape.len()).rfind(|&axis| is_reduced(axis)) else {
        output.copy_from_slice(input);
        return Ok(());
    };
    let first = (0..last).rfind(|&axis| !is_reduced(axis) && shape[axis] != 1).map_or(0, |axis| axis + 1);
    let (len, inner) = (shape.size_of(first..=last), shape.size_of(last + 1..));
    if input.is_empty() {
        return reduce_middle(how, input, 0, inner, output);
    }
    if !(0..first).any(is_reduced) {
        return reduce_middle(how, input, len, inner, output);
    }
    let mut partial = Scratch::new(input.len() / len)?;
    reduce_middle(how, input, len, inner, &mut partial)?;
    reduce(how, &partial, &(first..=last).fold(shape.clone(), |shape, axis| shape.with(axis, 1)), kept, output)
}

/// Reduces the middle axis of an `(outer, len, inner)` array.
pub fn reduce_middle<T: Number>(how: Reduction, input: &[T], len: usize, inner: usize, output: &mut [T]) -> Result<()> {
    let is_float = T::DTYPE != DType::I64;
    let pass = Pass { how, input, len, inner };
    match how {
        // f64 keeps a long f32 sum accurate.
        Reduction::Sum if is_float => pass.run(output, 0.0, |_, a: f64, b| a + b),
        Reduction::Sum => pass.run(output, 0, |_, a, b| i64::wrapping_add(a, b)),
        Reduction::Product if is_float => pass.run(output, 1.0, |_, a: f64, b| a * b),
        Reduction::Product => pass.run(output, 1, |_, a, b| i64::wrapping_mul(a, b)),
        Reduction::Max => pass.run(output, T::LOWEST, Maths::max),
        Reduction::Min => pass.run(output, T::HIGHEST, Maths::min),
    }
}

struct Pass<'a, T> {
    how: Reduction,
    input: &'a [T],
    len: usize,
    inner: usize,
}

impl<T: Number> Pass<'_, T> {
    fn run<A: Number>(&self, output: &mut [T], identity: A, op: impl Fn(Maths, A, A) -> A + Sync + Copy) -> Result<()> {
        let Self { how, input, len, inner } = *self;
        let is_float_extreme = T::DTYPE.is_float() && matches!(how, Reduction::Max | Reduction::Min);
        let fold = |rows: &[T], first: usize, output: &mut [T]| {
            if is_float_extreme && inner == 1 && rows.len() >= MOST_LANES {
                let line = Extreme { values: rows, is_max: how == Reduction::Max, result: &mut output[0] };
                dispatch_once!([f32, f64] Extreme<'_> -> (), line);
            } else {
                fold_rows(rows, inner, first, output, identity, op);
            }
        };
        let piece_rows = (PIECE / inner.max(1)).max(64);
        if input.is_empty() {
            output.fill(identity.cast());
        } else if len <= piece_rows || output.len() >= 16 * inner {
            let step = parallel::units_per_task(inner.div_ceil(COLUMNS), len * COLUMNS) * COLUMNS;
            if output.len() >= 16 * inner || step >= inner {
                parallel::for_each_row(output, inner, len * inner, |outer, output| {
                    fold(&input[outer * len * inner..][..len * inner], 0, output);
                });
            } else {
                let blocks = output.chunks_mut(inner).zip(input.chunks(len * inner));
                let parts =
                    blocks.flat_map(|(output, rows)| output.chunks_mut(step).enumerate().zip(std::iter::repeat(rows)));
                parallel::for_each(parts, |((index, output), rows)| fold(rows, index * step, output));
            }
        } else {
            let mut partial = Scratch::<T>::new(len.div_ceil(piece_rows) * inner)?;
            for (output, rows) in output.chunks_mut(inner).zip(input.chunks(len * inner)) {
                parallel::for_each(
                    partial.chunks_mut(inner).zip(rows.chunks(piece_rows * inner)),
                    |(partial, rows)| fold(rows, 0, partial),
                );
                fold(&partial, 0, output);
            }
        }
        Ok(())
    }
}

/// Combines the rows, each `inner` long, in as many columns from `first` on as `output` has.
fn fold_rows<T: Number, A: Number>(
    rows: &[T],
    inner: usize,
    first: usize,
    output: &mut [T],
    identity: A,
    op: impl Fn(Maths, A, A) -> A,
) {
    vectorized!(T, |maths| {
        if inner == 1 {
            output[0] =
                maths.fold_pairs((rows, rows), identity, |value, _| value.cast(), |a, b| op(maths, a, b)).cast();
            return;
        }
        let mut totals = [identity; COLUMNS];
        // Short rows are taken several at a time, which fills the vectors.
        if inner <= COLUMNS / 4 && rows.len() >= 4 * COLUMNS {
            let totals = &mut totals[..COLUMNS / inner * inner];
            for row in rows.chunks(totals.len()) {
                totals.iter_mut().zip(row).for_each(|(total, value)| *total = op(maths, *total, value.cast()));
            }
            for (column, output) in (first..).zip(output) {
                *output = totals[column..].iter().step_by(inner).fold(identity, |a, &b| op(maths, a, b)).cast();
            }
            return;
        }
        for (index, output) in output.chunks_mut(COLUMNS).enumerate() {
            let totals = &mut totals[..output.len()];
            totals.fill(identity);
            for row in rows.chunks_exact(inner) {
                for (total, value) in totals.iter_mut().zip(&row[first + index * COLUMNS..]) {
                    *total = op(maths, *total, value.cast());
                }
            }
            output.iter_mut().zip(totals).for_each(|(output, total)| *output = total.cast());
        }
    });
}

/// The greatest or the least of at least a vector of floats. The compiler would not vectorise the test for NaN by itself.
struct Extreme<'a, T> {
    values: &'a [T],
    is_max: bool,
    result: &'a mut T,
}

impl<T: Float> VectorKernel<T> for Extreme<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        // The least is the negative of the greatest negative.
        let sign = if self.is_max { T::ONE } else { -T::ONE };
        let last = self.values.len().checked_sub(V::LANES).expect("there is a vector");
        let mut peaks = [V::splat(T::LOWEST); 2];
        for first in (0..self.values.len()).step_by(peaks.len() * V::LANES) {
            for (at, peak) in (first..).step_by(V::LANES).zip(&mut peaks) {
                // SAFETY: no vector starts after the last whole one. It does no harm that some values count twice.
                let values = unsafe { V::load(self.values.as_ptr().add(at.min(last))) };
                *peak = max_lanes(values.mul(V::splat(sign)), *peak);
            }
        }
        *self.result = sign * fold_lanes(max_lanes(peaks[0], peaks[1]), |a, b| V::MATHS.max(a, b));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::strided::Window;
    use crate::testing::{assert_close, noise, seeded};

    #[test]
    fn an_extreme_or_a_nan_is_found_at_every_place() {
        for (how, odd) in
            [(Reduction::Max, 2.0), (Reduction::Min, -2.0), (Reduction::Max, f32::NAN), (Reduction::Min, f32::NAN)]
        {
            for (len, place) in [16, 17, 45].into_iter().flat_map(|len| (0..len).map(move |place| (len, place))) {
                let (mut values, mut got) = (noise::<f32>(len, 1), [0.0]);
                values[place] = odd;
                reduce_middle(how, &values, len, 1, &mut got).unwrap();
                assert!(got[0] == odd || (got[0].is_nan() && odd.is_nan()), "{how:?} at {place} of {len}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(120))]
        #[test]
        fn sums_match_a_plain_loop(
            dims in prop::sample::select(vec![[3, 1, 5, 2], [2, 700, 1, 300], [20, 3, 40, 0], [1, 9, 9000, 2]]),
            reduced in any::<[bool; 4]>(),
        ) {
            let shape = Shape::from(dims);
            let kept: Shape = dims.iter().zip(reduced).map(|(&dim, reduced)| if reduced { 1 } else { dim }).collect();
            let input = noise::<f32>(shape.size(), 1);
            let (mut got, mut expected) = (vec![f32::NAN; kept.size()], vec![0.0; kept.size()]);
            reduce(Reduction::Sum, &input, &shape, &kept, &mut got).unwrap();
            let window = Window::broadcast(&kept, &shape);
            input.iter().enumerate().for_each(|(index, &value)| expected[window.locate(index)] += f64::from(value));
            assert_close(&got, &expected, 1e-4);
        }
    }
}
