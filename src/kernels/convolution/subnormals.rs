//! The dead filters of trained models decay to subnormal numbers, each use of which costs as much as fifty others on many
//! processors. Such a filter is scaled up by a power of two, and its results are scaled back, which changes no value.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mxide_tensor::{Float, Result, Scratch};

use crate::{parallel, vectorized};

/// Enough to take the least weight far from the subnormal numbers, and its inverse is normal too.
const GREATEST_EXPONENT: f64 = 100.0;

/// Weights are runs that serve one output channel each. Within a group, the runs take its channels in turn.
#[derive(Clone, Copy)]
pub struct ChannelRuns {
    pub channels: usize,
    pub groups: usize,
    pub run_len: usize,
}

#[inline(always)]
fn is_subnormal<T: Float>(weight: T) -> bool {
    (num_traits::Float::abs(weight) < T::min_positive_value()) & (weight != T::ZERO)
}

fn has_subnormal<T: Float>(weights: &[T]) -> bool {
    let is_found = AtomicBool::new(false);
    parallel::for_each(parallel::ranges(weights.len(), 1), |range| {
        let has_one =
            vectorized!(T, |_| weights[range].iter().fold(false, |found, &weight| found | is_subnormal(weight)));
        is_found.fetch_or(has_one, Relaxed);
    });
    is_found.into_inner()
}

/// The scaled weights, and the factor that undoes that for each channel. `None` if no weight is subnormal.
pub fn rescale<T: Float>(weights: &[T], runs: ChannelRuns) -> Result<Option<(Scratch<T>, Scratch<T>)>> {
    if !has_subnormal(weights) {
        return Ok(None);
    }
    let group_channels = runs.channels / runs.groups;
    let group_runs = weights.len() / runs.run_len / runs.groups;
    let channel_of = |run: usize| run / group_runs * group_channels + run % group_channels;
    let mut norms = Scratch::<f64>::zeroed(runs.channels)?;
    for (run, weights) in weights.chunks(runs.run_len).enumerate() {
        norms[channel_of(run)] += weights.iter().map(|weight| weight.as_f64().abs()).sum::<f64>();
    }
    // A filter whose weights sum to at most 1 in size makes no finite data overflow.
    let factor_for = |norm: f64| (-norm.log2()).floor().clamp(0.0, GREATEST_EXPONENT).exp2();
    let factors: Vec<_> = norms.iter().map(|&norm| if norm.is_nan() { 1.0 } else { factor_for(norm) }).collect();

    let mut scaled = Scratch::new(weights.len())?;
    parallel::for_each_row(&mut scaled, runs.run_len, runs.run_len, |run, scaled| {
        let factor = factors[channel_of(run)];
        for (scaled, weight) in scaled.iter_mut().zip(&weights[run * runs.run_len..]) {
            // One that is still subnormal is under 2⁻¹²⁵ of its filter's sum, and so far below its rounding.
            let larger = T::of_f64(weight.as_f64() * factor);
            *scaled = if is_subnormal(larger) { T::ZERO } else { larger };
        }
    });
    let mut inverses = Scratch::new(runs.channels)?;
    inverses.iter_mut().zip(factors).for_each(|(inverse, factor)| *inverse = T::of_f64(1.0 / factor));
    Ok(Some((scaled, inverses)))
}
