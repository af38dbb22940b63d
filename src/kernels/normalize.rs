//! The arithmetic of batch and layer normalisation.

use mxide_tensor::Float;

use crate::{parallel, vectorized};

/// Elements that are summed in their own precision, and by one task, before f64 takes over.
const BLOCK: usize = 1 << 15;

/// An array seen as `(outer, count, inner)`, with a statistic for each of the `count` channels.
#[derive(Clone, Copy)]
pub struct Channels {
    pub count: usize,
    pub inner: usize,
}

impl Channels {
    /// For each channel, the sums of `u` and of `u * (x - centre)`, where `u` is `weights` or else `x - centre`.
    pub fn sums<T: Float>(self, x: &[T], centres: &[T], weights: Option<&[T]>) -> Vec<[f64; 2]> {
        let Self { count, inner } = self;
        if x.is_empty() {
            return vec![[0.0; 2]; count];
        }
        let block = if inner == 1 { (BLOCK / count).max(64) * count } else { (BLOCK / inner).max(1) * inner };
        let (weights, keeps_centre) = weights.map_or((x, T::ONE), |weights| (weights, T::ZERO));
        let per_block = if inner == 1 { count } else { block / inner };
        let mut partial = vec![T::ZERO; 2 * per_block * x.len().div_ceil(block)];
        let blocks = x.chunks(block).zip(weights.chunks(block)).zip(partial.chunks_mut(2 * per_block));
        parallel::for_each(blocks.enumerate(), |(index, ((x, weights), partial))| {
            let (firsts, seconds) = partial.split_at_mut(per_block);
            vectorized!(T, |maths| if inner == 1 {
                for (x, weights) in x.chunks_exact(count).zip(weights.chunks_exact(count)) {
                    let sums = firsts.iter_mut().zip(seconds.iter_mut());
                    for ((first, second), ((&x, &weight), &centre)) in sums.zip(x.iter().zip(weights).zip(centres)) {
                        let u = weight - keeps_centre * centre;
                        *first += u;
                        *second = maths.mul_add(u, x - centre, *second);
                    }
                }
            } else {
                for (plane, (x, weights)) in x.chunks_exact(inner).zip(weights.chunks_exact(inner)).enumerate() {
                    let centre = centres[(index * per_block + plane) % count];
                    let u = |weight: T| weight - keeps_centre * centre;
                    firsts[plane] = maths.sum(weights, u);
                    seconds[plane] =
                        maths.fold_pairs((x, weights), T::ZERO, |x, weight| u(weight) * (x - centre), |a, b| a + b);
                }
            });
        });
        let mut totals = vec![[0.0; 2]; count];
        let pairs = partial.chunks(2 * per_block).flat_map(|block| block[..per_block].iter().zip(&block[per_block..]));
        for (channel, (first, second)) in (0..count).cycle().zip(pairs) {
            totals[channel] = [totals[channel][0] + first.as_f64(), totals[channel][1] + second.as_f64()];
        }
        totals
    }

    /// Sets `output` to `(x - centre) * scale + shift`, plus `other * factor` if there is such a term.
    pub fn affine<T: Float>(
        self,
        x: &[T],
        [centres, scales, shifts]: [&[T]; 3],
        term: Option<(&[T], &[T])>,
        output: &mut [T],
    ) {
        let Self { count, inner } = self;
        let run = if inner == 1 { count } else { inner };
        parallel::for_rows(output, run, run, |first, output| {
            vectorized!(T, |maths| for (row, output) in (first..).zip(output.chunks_exact_mut(run)) {
                let x = &x[row * run..][..run];
                let term = term.map(|(other, factors)| (&other[row * run..][..run], factors));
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
            });
        });
    }
}

/// Normalises each row, which is as long as `gamma`, and gives its mean and its standard deviation.
pub fn layer_norm<T: Float>(x: &[T], gamma: &[T], beta: &[T], eps: T, [output, means, deviations]: [&mut [T]; 3]) {
    let len = gamma.len();
    let step = parallel::units_per_task(means.len(), 3 * len);
    let statistics = means.chunks_mut(step).zip(deviations.chunks_mut(step));
    let tasks = x.chunks(step * len).zip(output.chunks_mut(step * len)).zip(statistics);
    parallel::for_each(tasks, |((x, output), (means, deviations))| {
        vectorized!(T, |maths| for (row, (x, output)) in x.chunks(len).zip(output.chunks_mut(len)).enumerate() {
            let mean = maths.sum(x, |x| x) / T::of_f64(len as f64);
            let deviation = (maths.sum(x, |x| (x - mean) * (x - mean)) / T::of_f64(len as f64) + eps).sqrt();
            let scale = deviation.recip();
            for ((output, &x), (&gamma, &beta)) in output.iter_mut().zip(x).zip(gamma.iter().zip(beta)) {
                *output = maths.mul_add((x - mean) * scale, gamma, beta);
            }
            (means[row], deviations[row]) = (mean, deviation);
        });
    });
}
