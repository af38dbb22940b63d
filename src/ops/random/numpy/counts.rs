//! The multinomial distribution: how often each outcome comes up in a number of trials.

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;

use super::shape_of;
use crate::distribution::gamma;

use crate::source::{fill, serial_uniforms, uniform};

/// The most trials in all that are drawn one by one, which gives MXNet's counts for a seed at its cost.
const MOST_SINGLE_TRIALS: usize = 1 << 24;

operator! {
    /// Counts the outcomes of n trials. The last outcome has whatever probability the others leave.
    "_npi_multinomial" ("a") => pub struct Counts {
        /// The number of trials.
        n: i32,
        /// Each outcome's probability. None takes them from the input.
        pvals: Option<Tuple<f64>> = None => ", optional, default=None",
        /// The shape of the samples, which goes before the axis of outcomes.
        size: Option<Dims> = None,
    }
}

/// How many uniform draws fall below `chance`. Their median has a beta distribution, and settles half of them at once.
fn binomial(stream: &mut Mt, mut trials: i64, mut chance: f64) -> i64 {
    let mut count = 0;
    while trials > 16 {
        let (lower, upper) = (trials / 2 + 1, trials - trials / 2);
        let left = gamma::<f64>(stream, lower as f64);
        let median = left / (left + gamma::<f64>(stream, upper as f64));
        if median < chance {
            (count, trials, chance) = (count + lower, upper - 1, (chance - median) / (1.0 - median));
        } else {
            (trials, chance) = (lower - 1, chance / median);
        }
    }
    count + (0..trials).filter(|_| uniform::<f64>(stream) < chance).count() as i64
}

/// For many trials.
fn count_by_outcome(context: &Context, trials: usize, chances: &[f64], counts: &mut [i64]) -> Result<()> {
    let outcomes = chances.len();
    // The trials that are still open wait in the last outcome's place.
    counts.chunks_mut(outcomes).for_each(|row| row[outcomes - 1] = trials as i64);
    let (mut drawn, mut chance_left) = (Scratch::new(counts.len() / outcomes)?, 1.0);
    for (outcome, &chance) in chances[..outcomes - 1].iter().enumerate() {
        let share = if chance > 0.0 { chance / chance.max(chance_left) } else { 0.0 };
        fill(context, &mut drawn, |stream, row| binomial(stream, counts[(row + 1) * outcomes - 1], share));
        for (row, &count) in counts.chunks_mut(outcomes).zip(drawn.iter()) {
            row[outcome] = count;
            row[outcomes - 1] -= count;
        }
        chance_left -= chance;
    }
    Ok(())
}

/// For few trials. `points` holds a uniform number for each.
fn count_by_trial(points: &[f64], trials: usize, chances: &[f64], counts: &mut [i64]) -> Result<()> {
    let mut shares = fallible::to_vec(&chances[..chances.len() - 1])?;
    (1..shares.len()).for_each(|outcome| shares[outcome] += shares[outcome - 1]);
    // A negative chance must not put the shares out of order.
    (1..shares.len()).for_each(|outcome| shares[outcome] = shares[outcome].max(shares[outcome - 1]));
    parallel::for_each_row(counts, chances.len(), chances.len() + 8 * trials, |row, counts| {
        counts.fill(0);
        for &point in &points[row * trials..][..trials] {
            counts[shares.partition_point(|&share| share <= point)] += 1;
        }
    });
    Ok(())
}

impl Signature for Counts {
    fn check(&self) -> Result<()> {
        ensure!(self.n >= 0, Value: "n must be at least 0, not {}", self.n);
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(self.pvals.is_none().into())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let listed = self.pvals.as_ref().map(|pvals| Shape::from([pvals.len()]));
        let Some(outcomes) = listed.or_else(|| shapes.partial_input(0)) else { return Ok(()) };
        ensure!(outcomes.len() == 1, "the probabilities must be a vector, not of shape {outcomes}");
        let mut shape = shape_of(&self.size)?;
        shape.push(outcomes[0]);
        shapes.set_output(0, shape)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

sampler!(Counts);

impl Kernel for Counts {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let chances = self.pvals.as_ref().map_or_else(|| inputs[0].cast::<f64>(), |pvals| Ok(pvals[..].into()))?;
        let (counts, outcomes) = (outputs[0].data::<i64>(), chances.len());
        let rounding = if inputs.iter().any(|input| input.dtype.size() == 2) { 1e-2 } else { 1e-6 };
        let total: f64 = chances.iter().sum();
        ensure!(total <= 1.0 + rounding, "the probabilities sum to {total}, which is more than 1");
        let trials = self.n as usize;
        let all_trials = trials.saturating_mul(counts.len() / outcomes);
        if all_trials > MOST_SINGLE_TRIALS && trials > 2 * outcomes {
            return count_by_outcome(context, trials, &chances, counts);
        }
        // MXNet also draws a number for each chance that is listed, and drops it.
        let dropped = if self.pvals.is_some() { outcomes } else { 0 };
        count_by_trial(&serial_uniforms(context, all_trials + dropped)?, trials, &chances, counts)
    }
}
