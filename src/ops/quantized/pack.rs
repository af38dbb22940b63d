//! Prepares a product's weights, once for as long as they do not change.

use std::sync::Arc;

use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::epilogue::Term;
use mxide_kernels::int8::{Int8Plan, Int8Weights, extremes, rescale};
use mxide_ops_nn::BatchNorm;
use mxide_tensor::derive;

use crate::scalar::{first, ratio};
use crate::values::{extent, steps_of};

/// What a product's parameters are.
#[derive(Clone, Debug)]
pub enum Parameters {
    /// The weights and any bias as int8, followed by their ranges.
    Quantized,
    /// The weights and any bias as floats, followed by the inputs of the normalisation that is folded into them.
    Floats { norm: Option<BatchNorm>, is_per_channel: bool },
    /// Only the inputs of a normalisation, which scales weights of 1.
    Norm(BatchNorm),
}

/// From a product's parameters, gives its [`Filters`].
#[derive(Clone)]
pub struct Pack {
    geometry: Convolution,
    source: Parameters,
    /// Equal ones make the same of the same parameters.
    key: Arc<str>,
}

/// For each filter: the real value of its level 1, its real bias, and what takes its given weights to levels.
pub struct Filters<'a> {
    pub steps: &'a [f32],
    pub bias: &'a [f32],
    factors: &'a [f32],
}

impl<'a> Filters<'a> {
    pub fn new(packed: &Tensor<'a>) -> Self {
        let count = packed.shape[1];
        let [steps, bias, factors] = [0, 1, 2].map(|row| &packed.data()[row * count..][..count]);
        Self { steps, bias, factors }
    }
}

impl Pack {
    pub fn new(geometry: Convolution, source: Parameters) -> Self {
        Self { key: format!("pack bytes {} {source:?}", geometry.outputs).into(), geometry, source }
    }

    pub fn output(&self) -> Spec {
        Spec::new([3, self.geometry.outputs], DType::F32)
    }

    fn of_levels(inputs: &[Tensor], steps: &mut [f32], bias: &mut [f32]) {
        let (tensors, ranges) = inputs.split_at(inputs.len() / 3);
        let step =
            |index: usize| extent([first(&ranges[2 * index]), first(&ranges[2 * index + 1])]) / steps_of(DType::I8);
        steps.fill(step(0));
        if let Some(levels) = tensors.get(1) {
            bias.iter_mut().zip(levels.data::<i8>()).for_each(|(bias, &level)| *bias = f32::from(level) * step(1));
        }
    }

    fn of_floats(&self, inputs: &[Tensor], norm: Option<&BatchNorm>, is_per_channel: bool, rows: [&mut [f32]; 3]) {
        let [steps, bias, factors] = rows;
        let (count, filter) = (self.geometry.outputs, Shape::of(&[self.geometry.filter_len()]));
        let (own, statistics) = inputs.split_at(inputs.len() - if norm.is_some() { 4 } else { 0 });
        own.get(1).inspect(|given| bias.copy_from_slice(given.data()));
        let scales = norm.map_or_else(|| vec![1.0; count], |norm| norm.fold_into(statistics, bias));
        let extent_of = |at: usize| extent(extremes(own[0].part(at * filter[0], &filter))) * scales[at].abs();
        let mut extents: Vec<_> = (0..count).map(extent_of).collect();
        if !is_per_channel {
            extents = vec![extents.into_iter().fold(0.0, f32::max); count];
        }
        for (at, extent) in extents.into_iter().enumerate() {
            steps[at] = extent / steps_of(DType::I8);
            factors[at] = scales[at] * ratio(steps_of(DType::I8), extent);
        }
    }

    /// The weights as levels, in the order that a plan reads them. They are kept with the parameters.
    pub fn weights(&self, plan: &Int8Plan, parameters: &[Tensor], filters: &Filters) -> Result<Arc<Int8Weights>> {
        let pack = |_| match self.source {
            Parameters::Quantized => plan.pack(parameters[0].data()),
            Parameters::Norm(_) => plan.pack(&fallible::filled(1, self.geometry.outputs)?),
            Parameters::Floats { .. } => {
                let filter = Shape::of(&[self.geometry.filter_len()]);
                let mut levels = Scratch::<i8>::new(self.geometry.weights_len())?;
                parallel::for_each_row(&mut levels, filter[0], filter[0], |at, levels| {
                    let term = Term::new(parameters[0].part(at * filter[0], &filter), filters.factors[at]);
                    rescale(&[term], [f32::NEG_INFINITY, f32::INFINITY], &mut TensorMut::of(&filter, levels));
                });
                plan.pack(&levels)
            }
        };
        let sources = if matches!(self.source, Parameters::Floats { .. }) { parameters } else { &parameters[..1] };
        derive(&(plan.weights_key(), self.key.clone()), sources.iter().map(|source| source.stamp), Keep::AtOnce, pack)
    }
}

impl GivenOutputs for Pack {}

impl Operator for Pack {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Pack {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cache_key(&self) -> Option<String> {
        Some(self.key.to_string())
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        // Each way makes a few vectors with a number for each filter.
        fallible::ensure_room(8 * size_of::<f32>() * self.geometry.outputs)?;
        let rows = outputs[0].data::<f32>();
        rows.fill(0.0);
        let (steps, rest) = rows.split_at_mut(self.geometry.outputs);
        let (bias, factors) = rest.split_at_mut(self.geometry.outputs);
        match &self.source {
            Parameters::Quantized => Self::of_levels(inputs, steps, bias),
            Parameters::Norm(norm) => steps.copy_from_slice(&norm.fold_into(inputs, bias)),
            Parameters::Floats { norm, is_per_channel } => {
                self.of_floats(inputs, norm.as_ref(), *is_per_channel, [steps, bias, factors]);
            }
        }
        Ok(())
    }
}
