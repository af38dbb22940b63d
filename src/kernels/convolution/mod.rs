//! Convolution of NHWC images with filters laid out as `(output channel, input channel, taps)`. A dense layer is one
//! without spatial axes.
//!
//! Each way to compute one is a [`ConvAlgorithm`](algorithm::ConvAlgorithm) in a file of its own. A [`ConvPlan`] is the
//! cheapest for a shape, and a [`PreparedConv`] is that with its packed weights.

mod algorithm;
mod bfloat16;
mod borders;
mod depth_first;
mod depthwise;
mod depthwise_transposed;
mod direct;
mod narrow;
mod padding;
mod patches;
mod phases;
mod plan;
mod quantized;
mod scatter;
mod small_groups;
mod subnormals;
#[cfg(test)]
pub(crate) mod tests;
mod unpacked;
mod weight_gradient;
mod winograd;

pub use depth_first::{Stage, StageShape, depth_first, is_worth_tiling};
pub(crate) use padding::PaddedInput;
pub(crate) use plan::OwnedConv;
pub use plan::{ConvPlan, Direction, PreparedConv, Reuse, WeightsKey};
pub use weight_gradient::WeightGradientPlan;

use crate::sliding::{Slide, Sliding};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    pub sliding: Sliding,
}

impl Convolution {
    pub fn dense(rows: usize, inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, groups: 1, sliding: Sliding::new(rows, &[]) }
    }

    pub(crate) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.inputs && self.groups == self.outputs
    }

    pub fn is_pointwise(&self) -> bool {
        self.groups == 1 && self.sliding.is_pointwise()
    }

    /// The input and the output channels of one group.
    pub(crate) fn group_size(&self) -> (usize, usize) {
        (self.inputs / self.groups, self.outputs / self.groups)
    }

    /// The weights of one output channel.
    pub fn filter_len(&self) -> usize {
        self.group_size().0 * self.sliding.tap_count()
    }

    pub fn weights_len(&self) -> usize {
        self.outputs * self.filter_len()
    }

    /// Whether its weights stay in the second-level cache, so that small pieces of its images can take turns with them.
    fn is_light(&self) -> bool {
        self.weights_len() <= 1 << 16
    }

    /// Whether one thread uses each weight often enough that fetching them all costs it little.
    pub fn repays_reading_weights(&self) -> bool {
        // Winograd's method transforms the weights each time, and uses each on a tile of sixteen pixels.
        let least_pixels = if self.sliding.tap_count() >= 9 { 256.0 } else { 96.0 };
        self.weights_len() <= 1 << 15 || self.pixels() >= least_pixels
    }

    /// The cycles that weights of fewer bytes than f32 save on their way from the last cache.
    fn fetching_saved(&self, bytes: usize) -> f64 {
        0.03 * self.weights_len() as f64 * (size_of::<f32>() - bytes) as f64
    }

    /// The output pixels of all images, for estimates.
    fn pixels(&self) -> f64 {
        self.sliding.output_len(1) as f64
    }

    /// The taps along the width that are one run through memory.
    pub(crate) fn run_taps(&self) -> usize {
        let width = self.sliding.axes[2];
        if self.groups == 1 && width.dilate == 1 { width.kernel } else { 1 }
    }

    /// The convolution that is this one's transpose, with its filters mirrored, if there is no stride.
    fn mirrored(&self) -> Option<Self> {
        let mut sliding = self.sliding;
        for axis in &mut sliding.axes {
            let pad = (axis.span() - 1).checked_sub(axis.pad).filter(|_| axis.stride == 1)?;
            *axis = Slide { input: axis.output, output: axis.input, pad, ..*axis };
        }
        Some(Self { inputs: self.outputs, outputs: self.inputs, groups: self.groups, sliding })
    }
}
