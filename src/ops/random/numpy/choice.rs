//! Members of a population, drawn with or without replacement.

use std::collections::HashSet;

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;

use super::shape_of;
use crate::multinomial::{accumulate, draw_class};
use crate::source::{below, fill, random_traits, uniform};

operator! {
    /// Draws indices into a population.
    "_npi_choice" ("input1", "input2") => pub struct Choice {
        /// The population's size. None takes the first input's.
        a: Option<i64> => ", required",
        /// The result's shape.
        size: Option<Dims> => ", required",
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = "cpu".into(),
        /// Whether an index may be drawn again.
        replace: bool = true,
        /// Whether the last input gives each member's probability.
        weighted: bool = false,
    }
}

/// Scales one word, and rejects the few that would make some members likelier (Lemire, 2019).
fn any_member(stream: &mut Mt, population: usize) -> usize {
    let Ok(bound) = u32::try_from(population) else { return below(stream, population as u64) as usize };
    loop {
        let scaled = u64::from(stream.next_u32()) * u64::from(bound);
        if scaled as u32 >= bound || scaled as u32 >= bound.wrapping_neg() % bound {
            return (scaled >> 32) as usize;
        }
    }
}

/// Takes time and memory in proportion to the sample, however large the population is.
fn distinct(stream: &mut Mt, population: usize, drawn: &mut [i64]) -> Result<()> {
    if drawn.len() < population / 16 {
        let mut seen = HashSet::with_capacity(drawn.len());
        let draws = std::iter::repeat_with(|| any_member(stream, population) as i64);
        drawn.iter_mut().zip(draws.filter(|&member| seen.insert(member))).for_each(|(slot, member)| *slot = member);
        return Ok(());
    }
    let mut members = Scratch::new(population)?;
    members.iter_mut().zip(0..).for_each(|(slot, member)| *slot = member);
    for (place, slot) in drawn.iter_mut().enumerate() {
        members.swap(place, place + any_member(stream, population - place));
        *slot = members[place];
    }
    Ok(())
}

/// Each member arrives after an exponential time whose rate is its weight, and the first to arrive are drawn.
fn distinct_by_weight(context: &Context, weights: &[f64], drawn: &mut [i64]) -> Result<()> {
    let mut arrivals = Scratch::new(weights.len())?;
    fill(context, &mut arrivals, |stream, member| -(-uniform::<f64>(stream)).ln_1p() / weights[member]);
    let mut members: Vec<_> = (0..weights.len()).filter(|&member| weights[member] > 0.0).collect();
    let (count, possible) = (drawn.len(), members.len());
    ensure!(count <= possible, Value: "{count} distinct samples cannot be drawn from {possible} with any probability");
    let by_arrival = |&a: &usize, &b: &usize| arrivals[a].total_cmp(&arrivals[b]);
    members.select_nth_unstable_by(count - 1, by_arrival);
    members[..count].sort_unstable_by(by_arrival);
    drawn.iter_mut().zip(members).for_each(|(slot, member)| *slot = member as i64);
    Ok(())
}

impl Operator for Choice {
    fn traits(&self) -> Traits {
        random_traits()
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(usize::from(self.a.is_none()) + usize::from(self.weighted))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, shape_of(&self.size)?)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (population, drawn) = (self.a.unwrap_or_else(|| inputs[0].shape.size() as i64), outputs[0].data::<i64>());
        ensure!(population > 0, Value: "no samples can be drawn from a population of {population}");
        let (population, count) = (population as usize, drawn.len());
        ensure!(
            self.replace || count <= population,
            Value: "{count} distinct samples cannot be drawn from {population}"
        );
        if !self.weighted {
            if !self.replace {
                return context.with_random(|generator| distinct(&mut generator.streams(1)[0], population, drawn));
            }
            fill(context, drawn, |stream, _| any_member(stream, population) as i64);
            return Ok(());
        }
        let weights = inputs[inputs.len() - 1].cast::<f64>()?;
        ensure!(
            weights.len() == population,
            Value: "{} probabilities do not fit a population of {population}", weights.len()
        );
        let mut shares = Scratch::new(population)?;
        shares.copy_from_slice(&weights);
        accumulate(&mut shares)?;
        if !self.replace {
            return distinct_by_weight(context, &weights, drawn);
        }
        fill(context, drawn, |stream, _| draw_class(stream, &shares));
        Ok(())
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}
