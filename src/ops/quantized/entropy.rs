//! Chooses the range whose quantized histogram differs least from the true one.

use mxide_graph::prelude::*;

use crate::rules::{range_shapes, remaining_dtypes};

/// What an empty bin is given, so that its logarithm exists.
const TRACE: f64 = 1e-4;

operator! {
    /// Finds the threshold at which clipping and quantizing a histogram around 0 has the least KL divergence.
    "_contrib_calibrate_entropy" ("hist", "hist_edges") => struct CalibrateEntropy {
        /// The number of levels.
        num_quantized_bins: i32 = 255,
    }
}

/// Counts as probabilities, none of them 0; nothing if too few bins can give to the empty ones.
fn smoothed(mut counts: Vec<f64>) -> Option<Vec<f64>> {
    let empty = counts.iter().filter(|&&count| count == 0.0).count();
    let (share, total) = (TRACE * empty as f64 / (counts.len() - empty) as f64, counts.iter().sum::<f64>());
    counts.iter_mut().for_each(|count| *count = if *count == 0.0 { TRACE } else { *count - share } / total);
    (share < 1.0).then_some(counts)
}

/// The cost of keeping the bins from `first` to `last`.
fn divergence(counts: &[f32], first: usize, last: usize, levels: usize) -> Result<Option<f64>> {
    let total = |counts: &[f32]| counts.iter().copied().map(f64::from).sum::<f64>();
    let mut kept = counts[first..=last].iter().copied().map(f64::from).try_vec()?;
    let mut clipped = fallible::to_vec(&kept)?;
    clipped[0] += total(&counts[..first]);
    clipped[last - first] += total(&counts[last + 1..]);
    // MXNet counts the first bin among the outliers, and thresholds must agree with its.
    kept[0] = 0.0;

    let width = kept.len() / levels;
    let mut quantized = fallible::filled(0.0, kept.len())?;
    for level in 0..levels {
        let bins = level * width..if level + 1 == levels { kept.len() } else { (level + 1) * width };
        let filled = kept[bins.clone()].iter().filter(|&&count| count != 0.0).count();
        let mean = kept[bins.clone()].iter().sum::<f64>() / filled.max(1) as f64;
        bins.filter(|&bin| clipped[bin] != 0.0).for_each(|bin| quantized[bin] = mean);
    }
    let both = smoothed(clipped).zip(smoothed(quantized));
    Ok(both.map(|(clipped, mut terms)| {
        vectorized!(f64, |maths| for (term, &p) in terms.iter_mut().zip(&clipped) {
            *term = p * maths.ln(p / *term);
        });
        terms.iter().sum()
    }))
}

impl Signature for CalibrateEntropy {
    fn check(&self) -> Result<()> {
        ensure!(self.num_quantized_bins > 0, "num_quantized_bins must be positive, but is {}", self.num_quantized_bins);
        Ok(())
    }

    fn outputs(&self) -> Names {
        Names::of(&["threshold", "divergence"])
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some((counts, edges)) = shapes.input(0).zip(shapes.input(1)) {
            let (bins, edges) = (counts.size(), edges.size());
            ensure!(edges == bins + 1, "{bins} bins must have {} edges, not {edges}", bins + 1);
            let levels = self.num_quantized_bins as usize;
            ensure!(bins > bins / 2 + levels / 2 && bins >= levels, "{bins} bins are too few for {levels} levels");
        }
        shapes.set_output(0, [1]).and(range_shapes(shapes, 2))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        remaining_dtypes(dtypes, 0, DType::F32)
    }
}

impl Operator for CalibrateEntropy {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for CalibrateEntropy {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (counts, levels) = (inputs[0].data::<f32>(), self.num_quantized_bins as usize);
        if let Some(count) = counts.iter().find(|count| !(0.0..f32::INFINITY).contains(count)) {
            bail!(Value: "a histogram cannot hold the count {count}");
        }
        // Each candidate keeps one more bin on both sides of the middle.
        let (middle, least) = (counts.len() / 2, levels / 2);
        let mut costs = Scratch::<f64>::new(counts.len() - middle - least)?;
        parallel::try_for_each_row(&mut costs, 1, 8 * counts.len(), |index, cost| {
            let reach = least + index;
            cost[0] = divergence(counts, middle - reach, middle + reach, levels)?.unwrap_or(f64::INFINITY);
            Ok(())
        })?;
        let best = (0..costs.len()).fold(0, |best, index| if costs[index] < costs[best] { index } else { best });
        outputs[0].data()[0] = inputs[1].data::<f32>()[middle + least + best + 1];
        outputs[1].data()[0] = (costs[best] as f32).min(f32::MAX);
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![CalibrateEntropy::def()]
}
