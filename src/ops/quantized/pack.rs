//! Prepares a product's weights, once for as long as they do not change.

use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::int8::{Filters, Term, extremes, rescale};
use mxide_ops_nn::BatchNorm;

use crate::levels::{extent, steps_of};
use crate::scalar::{first, ratio};

/// What a product's parameters are.
#[derive(Clone, Debug)]
pub enum Source {
    /// The weights and any bias as int8, followed by their ranges.
    Levels,
    /// The weights and any bias as floats, followed by the inputs of the normalisation that is folded into them.
    Floats { norm: Option<BatchNorm>, is_per_channel: bool },
    /// Only the inputs of a normalisation, which scales weights of 1.
    Norm(BatchNorm),
}

pub struct Pack {
    pub geometry: Convolution,
    pub source: Source,
}

/// Moves a normalisation's shift into a bias, and returns each channel's scale.
fn fold(norm: &BatchNorm, statistics: &[Tensor], bias: &mut [f32]) -> Vec<f32> {
    let [gamma, beta, means, variances] = [0, 1, 2, 3].map(|input| statistics[input].data::<f32>());
    let scales = norm.scales(gamma, variances.iter().map(|&variance| norm.inverse_deviation(variance)));
    (0..bias.len()).for_each(|at| bias[at] = (bias[at] - means[at]) * scales[at] + beta[at]);
    scales
}

impl Pack {
    fn pack_levels(&self, inputs: &[Tensor], packed: &mut [f32]) {
        let (tensors, ranges) = inputs.split_at(inputs.len() / 3);
        let step =
            |index: usize| extent([first(&ranges[2 * index]), first(&ranges[2 * index + 1])]) / steps_of(DType::I8);
        let bias = match tensors.get(1) {
            Some(bias) => bias.data::<i8>().iter().map(|&level| f32::from(level) * step(1)).collect(),
            None => vec![0.0; self.geometry.outputs],
        };
        Filters::pack(&self.geometry, tensors[0].data(), &vec![step(0); bias.len()], &bias, packed);
    }

    fn pack_floats(
        &self,
        inputs: &[Tensor],
        norm: Option<&BatchNorm>,
        is_per_channel: bool,
        packed: &mut [f32],
    ) -> Result<()> {
        let (count, filter) = (self.geometry.outputs, Shape::of(&[self.geometry.filter_len()]));
        let (own, statistics) = inputs.split_at(inputs.len() - if norm.is_some() { 4 } else { 0 });
        let mut bias = own.get(1).map_or_else(|| vec![0.0; count], |bias| bias.data::<f32>().to_vec());
        let scales = norm.map_or_else(|| vec![1.0; count], |norm| fold(norm, statistics, &mut bias));
        let weights = |channel: usize| Tensor::of(&filter, &own[0].data::<f32>()[channel * filter[0]..][..filter[0]]);
        let mut extents: Vec<_> = (0..count).map(|at| extent(extremes(weights(at))) * scales[at].abs()).collect();
        if !is_per_channel {
            extents = vec![extents.into_iter().fold(0.0, f32::max); count];
        }
        let mut levels = Scratch::<i8>::new(count * filter[0])?;
        parallel::for_each_row(&mut levels, filter[0], filter[0], |at, levels| {
            let term = Term::new(weights(at), scales[at] * ratio(steps_of(DType::I8), extents[at]));
            rescale(&[term], [f32::NEG_INFINITY, f32::INFINITY], &mut TensorMut::of(&filter, levels));
        });
        let steps = extents.iter().map(|extent| extent / steps_of(DType::I8)).try_vec()?;
        Filters::pack(&self.geometry, &levels, &steps, &bias, packed);
        Ok(())
    }
}

impl Signature for Pack {}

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
        Some(format!("pack bytes {:?} {:?}", Filters::layout(&self.geometry), self.source))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        // Each way makes a few vectors with a number for each filter.
        fallible::ensure_room(8 * size_of::<f32>() * self.geometry.outputs)?;
        match &self.source {
            Source::Levels => self.pack_levels(inputs, outputs[0].data()),
            Source::Norm(norm) => {
                let mut bias = vec![0.0; self.geometry.outputs];
                let scales = fold(norm, inputs, &mut bias);
                Filters::pack(&self.geometry, &vec![1; bias.len()], &scales, &bias, outputs[0].data());
            }
            Source::Floats { norm, is_per_channel } => {
                self.pack_floats(inputs, norm.as_ref(), *is_per_channel, outputs[0].data())?;
            }
        }
        Ok(())
    }
}
