//! Members of a population, drawn with or without replacement.

use std::collections::HashMap;

use mxide_graph::prelude::*;
use mxide_kernels::random::{Generator, Mt};

use super::shape_of;
use crate::multinomial::draw_classes;
use crate::source::{below, serial_uniforms, share_below};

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

/// The remainder of one word, as in MXNet, where that can reach every member.
fn any_member(stream: &mut Mt, population: usize) -> usize {
    match u32::try_from(population) {
        Ok(bound) => (stream.next_u32() % bound) as usize,
        Err(_) => below(stream, population as u64) as usize,
    }
}

/// Reservoir sampling, in time and memory that follow the sample however large the population is.
///
/// The reservoir starts as the larger of the sample and the rest. Each later member is offered a place in it.
fn distinct(generator: &mut Generator, population: usize, drawn: &mut [i64]) -> Result<()> {
    let offers = drawn.len().min(population - drawn.len());
    let room = population - offers;
    let mut newcomers = HashMap::new();
    newcomers.try_reserve(offers)?;
    for (member, left_out) in (room..population).zip(drawn.iter_mut()) {
        let place = any_member(generator.serial_stream(), member + 1);
        *left_out = if place < room { newcomers.insert(place, member).unwrap_or(place) } else { member } as i64;
    }
    if drawn.len() < room {
        return Ok(());
    }
    // The sample is the reservoir, most of which is still in order. MXNet leaves it so, even for a permutation.
    for place in 0..room {
        drawn[place] = newcomers.get(&place).copied().unwrap_or(place) as i64;
        drawn.swap(place, share_below(&mut generator.streams(1)[0], place + 1));
    }
    Ok(())
}

/// Each member arrives after an exponential time whose rate is its weight, and the first to arrive are drawn.
fn distinct_by_weight(context: &Context, weights: &[f64], drawn: &mut [i64]) -> Result<()> {
    let points = serial_uniforms::<f32>(context, weights.len())?;
    let arrivals = points.iter().zip(weights).map(|(&point, weight)| -f64::from(point).ln() / weight).try_vec()?;
    let mut members = (0..weights.len()).filter(|&member| weights[member] > 0.0).try_vec()?;
    let (count, possible) = (drawn.len(), members.len());
    ensure!(count <= possible, Value: "{count} distinct samples cannot be drawn from {possible} with any probability");
    let by_arrival = |&a: &usize, &b: &usize| arrivals[a].total_cmp(&arrivals[b]);
    members.select_nth_unstable_by(count - 1, by_arrival);
    members[..count].sort_unstable_by(by_arrival);
    drawn.iter_mut().zip(members).for_each(|(slot, member)| *slot = member as i64);
    Ok(())
}

impl Signature for Choice {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(usize::from(self.a.is_none()) + usize::from(self.weighted))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, shape_of(&self.size)?)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

sampler!(Choice);

impl Kernel for Choice {
    fn operands(&self) -> Operands {
        Operands::Any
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
                return context.with_random(|generator| distinct(generator, population, drawn));
            }
            context
                .with_random(|generator| drawn.fill_with(|| any_member(generator.serial_stream(), population) as i64));
            return Ok(());
        }
        let weights = inputs[inputs.len() - 1].cast::<f64>()?;
        ensure!(
            weights.len() == population,
            Value: "{} probabilities do not fit a population of {population}", weights.len()
        );
        if self.replace {
            draw_classes(context, &weights, population, drawn)
        } else {
            distinct_by_weight(context, &weights, drawn)
        }
    }
}
