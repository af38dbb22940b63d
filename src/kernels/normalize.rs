//! The arithmetic of batch and layer normalisation.

use mxide_tensor::{DType, Float};

use crate::{Maths, parallel, vectorized};

/// Elements that one task sums.
const BLOCK: usize = 1 << 15;
/// Rows of channels that are summed in registers before they join the totals.
const ROWS: usize = 8;

/// An array seen as `(outer, count, inner)`, with a statistic for each of the `count` channels.
#[derive(Clone, Copy)]
pub struct Channels {
    pub count: usize,
    pub inner: usize,
}

#[derive(Clone, Copy)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

/// One channel's sums of some weights, and of the weights times the centred data.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub weights: f64,
    pub products: f64,
}

/// The last step of [`Channels::affine`].
#[derive(Clone, Copy)]
pub enum Then<'a, T> {
    Nothing,
    Rectify,
    /// An array like the data, times a factor for each channel.
    Add {
        other: &'a [T],
        factors: &'a [T],
    },
}

impl Channels {
    /// How many rows of channels are better taken as one, so that they fill whole vectors.
    fn rows_as_one(self, len: usize) -> usize {
        let is_ragged = self.inner == 1 && (self.count < 64 || (self.count < 256 && !self.count.is_multiple_of(16)));
        let whole_vectors = 16 >> self.count.trailing_zeros().min(4);
        let rows = (128 / self.count.max(1)).max(1).next_multiple_of(whole_vectors);
        if is_ragged && len >= 16 * rows * self.count { rows } else { 1 }
    }

    /// The mean and the variance of each channel of an array that is not empty.
    ///
    /// One pass measures from each channel's first element. However rare that is, it is a part of the variance, so the
    /// subtraction loses no more digits than the channel's size has. In f64, that spares all the digits of f32 data.
    pub fn moments<T: Float>(self, x: &[T]) -> Vec<Moments> {
        let firsts: Vec<T> = x.iter().step_by(self.inner).take(self.count).copied().collect();
        let moments = self.moments_about(x, &firsts);
        if T::DTYPE != DType::F64 {
            return moments;
        }
        let means: Vec<T> = moments.iter().map(|moments| T::of_f64(moments.mean)).collect();
        self.moments_about(x, &means)
    }

    fn moments_about<T: Float>(self, x: &[T], centres: &[T]) -> Vec<Moments> {
        let size = (x.len() / self.count) as f64;
        let sums = self.sums::<T, f64>(x, x, centres, |centred, _| centred);
        let moments = |(sums, centre): (Sums, &T)| {
            let offset = sums.weights / size;
            let variance = sums.products / size - offset * offset;
            Moments { mean: centre.as_f64() + offset, variance: if variance < 0.0 { 0.0 } else { variance } }
        };
        sums.into_iter().zip(centres).map(moments).collect()
    }

    /// For each channel, the sums of `weights` and of `weights * (x - mean)`.
    pub fn weighted_sums<T: Float>(self, x: &[T], means: &[T], weights: &[T]) -> Vec<Sums> {
        self.sums::<T, T>(x, weights, means, |_, weight| weight)
    }

    /// For each channel, the sum of `(x - mean)²`.
    pub fn squared_deviations<T: Float>(self, x: &[T], means: &[T]) -> Vec<Sums> {
        self.sums::<T, T>(x, x, means, |centred, _| centred)
    }

    /// Short runs are summed in `A`, and their sums in f64. `weight` takes the centred `x` and the `other` element.
    fn sums<T: Float, A: Float>(
        self,
        x: &[T],
        other: &[T],
        centres: &[T],
        weight: impl Fn(A, A) -> A + Copy + Sync,
    ) -> Vec<Sums> {
        let Self { count, inner } = Self { count: self.count * self.rows_as_one(x.len()), ..self };
        let centres = &centres[..self.count].repeat(count / self.count.max(1));
        let mut totals = vec![Sums::default(); self.count];
        if x.is_empty() {
            return totals;
        }
        // A block is whole rows of channels, or else whole planes, and has a pair of sums for each channel or plane.
        let per_block = if inner == 1 { count } else { (BLOCK / inner).max(1) };
        let block = if inner == 1 { (BLOCK / count).max(64).next_multiple_of(ROWS) * count } else { per_block * inner };
        let mut partial = vec![0.0; 2 * per_block * x.len().div_ceil(block)];
        let blocks = x.chunks(block).zip(other.chunks(block)).zip(partial.chunks_mut(2 * per_block));
        parallel::for_each(blocks.enumerate(), |(index, ((x, other), partial))| {
            let (weights, products) = partial.split_at_mut(per_block);
            vectorized!(T, |maths| if inner == 1 {
                let grouped = x.len() - x.len() % (ROWS * count);
                for start in (0..grouped).step_by(ROWS * count) {
                    add_rows::<T, A, ROWS>(maths, [&x[start..], &other[start..], centres], weight, weights, products);
                }
                for start in (grouped..x.len()).step_by(count) {
                    let centres = &centres[..count.min(x.len() - start)];
                    add_rows::<T, A, 1>(maths, [&x[start..], &other[start..], centres], weight, weights, products);
                }
            } else {
                for (plane, pair) in x.chunks_exact(inner).zip(other.chunks_exact(inner)).enumerate() {
                    let centre: A = centres[(index * per_block + plane) % count].cast();
                    let centred = |x: T| x.cast::<A>() - centre;
                    weights[plane] = maths.long_sum(pair, |x, other| weight(centred(x), other.cast()));
                    products[plane] = maths.long_sum(pair, |x, other| weight(centred(x), other.cast()) * centred(x));
                }
            });
        });
        let pairs = partial.chunks(2 * per_block).flat_map(|block| block[..per_block].iter().zip(&block[per_block..]));
        for (channel, (weights, products)) in (0..self.count).cycle().zip(pairs) {
            totals[channel].weights += weights;
            totals[channel].products += products;
        }
        totals
    }

    /// Sets `output` to `(x - centre) * scale + shift`, and then does one thing more to it.
    pub fn affine<T: Float>(self, x: &[T], [centres, scales, shifts]: [&[T]; 3], then: Then<T>, output: &mut [T]) {
        let rows = self.rows_as_one(x.len());
        if rows > 1 {
            let wide = Self { count: self.count * rows, ..self };
            let [centres, scales, shifts] = [centres, scales, shifts].map(|values| values[..self.count].repeat(rows));
            let factors =
                if let Then::Add { factors, .. } = then { factors[..self.count].repeat(rows) } else { Vec::new() };
            let then_from = |first: usize| match then {
                Then::Add { other, .. } => Then::Add { other: &other[first..], factors: &factors },
                _ => then,
            };
            let (head, tail) = output.split_at_mut(x.len() / wide.count * wide.count);
            wide.affine_by_rows(x, [&centres, &scales, &shifts], then_from(0), head);
            return self.affine_by_rows(&x[head.len()..], [&centres, &scales, &shifts], then_from(head.len()), tail);
        }
        self.affine_by_rows(x, [centres, scales, shifts], then, output);
    }

    fn affine_by_rows<T: Float>(self, x: &[T], [centres, scales, shifts]: [&[T]; 3], then: Then<T>, output: &mut [T]) {
        let Self { count, inner } = self;
        let run = if inner == 1 { count } else { inner };
        parallel::for_rows(output, run, run, |first, output| {
            vectorized!(T, |maths| for (row, output) in (first..).zip(output.chunks_exact_mut(run)) {
                let x = &x[row * run..][..run];
                let term = match then {
                    Then::Add { other, factors } => Some((&other[row * run..][..run], factors)),
                    Then::Nothing | Then::Rectify => None,
                };
                if inner == 1 {
                    let (centres, scales, shifts) = (&centres[..run], &scales[..run], &shifts[..run]);
                    for (at, output) in output.iter_mut().enumerate() {
                        *output = maths.mul_add(x[at] - centres[at], scales[at], shifts[at]);
                    }
                    if let Some((other, factors)) = term {
                        output.iter_mut().zip(other.iter().zip(factors)).for_each(|(sum, (&a, &b))| *sum += a * b);
                    }
                } else {
                    let channel = row % count;
                    let (centre, scale, shift) = (centres[channel], scales[channel], shifts[channel]);
                    output.iter_mut().zip(x).for_each(|(output, &x)| *output = maths.mul_add(x - centre, scale, shift));
                    if let Some((other, factors)) = term {
                        let factor = factors[channel];
                        output.iter_mut().zip(other).for_each(|(sum, &other)| *sum += other * factor);
                    }
                }
                if matches!(then, Then::Rectify) {
                    output.iter_mut().for_each(|output| *output = maths.max(*output, T::ZERO));
                }
            });
        });
    }
}

/// Adds the first `N` rows to the sums of [`Channels::sums`].
#[inline(always)]
fn add_rows<T: Float, A: Float, const N: usize>(
    maths: Maths,
    [x, other, centres]: [&[T]; 3],
    weight: impl Fn(A, A) -> A,
    weights: &mut [f64],
    products: &mut [f64],
) {
    let count = centres.len();
    let (weights, products) = (&mut weights[..count], &mut products[..count]);
    let mut rows = [(&x[..count], &other[..count]); N];
    for (row, pair) in rows.iter_mut().enumerate() {
        *pair = (&x[row * count..][..count], &other[row * count..][..count]);
    }
    for channel in 0..count {
        let (mut weight_sum, mut product_sum) = (A::ZERO, A::ZERO);
        for (x, other) in rows {
            let centred = x[channel].cast::<A>() - centres[channel].cast::<A>();
            let weight = weight(centred, other[channel].cast());
            weight_sum += weight;
            product_sum = maths.mul_add(weight, centred, product_sum);
        }
        weights[channel] += weight_sum.as_f64();
        products[channel] += product_sum.as_f64();
    }
}

/// Normalises each row, which is as long as `gamma`, and gives its mean and its standard deviation.
pub fn layer_norm<T: Float>(x: &[T], gamma: &[T], beta: &[T], eps: T, [output, means, deviations]: [&mut [T]; 3]) {
    let len = gamma.len();
    let share = (len as f64).recip();
    let step = parallel::units_per_task(means.len(), 3 * len);
    let statistics = means.chunks_mut(step).zip(deviations.chunks_mut(step));
    let tasks = x.chunks(step * len).zip(output.chunks_mut(step * len)).zip(statistics);
    parallel::for_each(tasks, |((x, output), (means, deviations))| {
        vectorized!(T, |maths| for (row, (x, output)) in x.chunks(len).zip(output.chunks_mut(len)).enumerate() {
            let rough = T::of_f64(maths.long_sum((x, x), |x, _| x) * share);
            let mut variance = maths.long_sum((x, x), |x, _| (x - rough) * (x - rough)) * share;
            // Rounding moves the mean by a few units in its last place, which matters where the data is far from 0.
            let mut rest = T::ZERO;
            if rough.as_f64().powi(2) > 16.0 * variance {
                rest = T::of_f64(maths.long_sum((x, x), |x, _| x - rough) * share);
                variance = maths.long_sum((x, x), |x, _| (x - rough - rest) * (x - rough - rest)) * share;
            }
            let deviation = (T::of_f64(variance) + eps).sqrt();
            let scale = deviation.recip();
            for ((output, &x), (&gamma, &beta)) in output.iter_mut().zip(x).zip(gamma.iter().zip(beta)) {
                *output = maths.mul_add((x - rough - rest) * scale, gamma, beta);
            }
            means[row] = rough + rest;
            deviations[row] = deviation;
        });
    });
}
