use mxide_graph::prelude::*;
use mxide_kernels::sliding::Slide;

use super::{Convolution, Direction, Layout, Tuning, span};
use crate::window::per_axis;

operator! {
    /// The transpose of a convolution, which spreads each input over a window of a larger image.
    "Deconvolution" | "_npx_deconvolution" ("data", "weight", "bias") => pub(super) struct Deconvolution {
        /// A filter's size along each spatial axis.
        kernel: Dims,
        /// The step in the output between inputs; 1 by default.
        stride: Dims = Dims::default(),
        /// The step between a filter's taps; 1 by default.
        dilate: Dims = Dims::default(),
        /// How much is cut from each side of the output; nothing by default.
        pad: Dims = Dims::default(),
        /// How much is added to the far side of the output, which is less than the stride.
        adj: Dims = Dims::default(),
        /// The output's spatial size, from which pad and adj then follow.
        target_shape: Dims = Dims::default(),
        /// The number of output channels.
        num_filter: u32,
        /// The number of groups, each of which connects its own input and output channels.
        num_group: u32 = 1,
        /// Without effect.
        workspace: u64 = 512,
        /// Leave out the bias.
        no_bias: bool = true,
        /// Without effect.
        cudnn_tune: Option<Tuning> = None,
        /// Without effect.
        cudnn_off: bool = false,
        /// The order of the axes of data, weight and output; channels come second by default.
        layout: Option<Layout> = None,
    }
}

impl Deconvolution {
    /// The convolution that leads from the output back to the data.
    fn reverse(&self) -> Convolution {
        let Self { num_filter, num_group, workspace, no_bias, cudnn_tune, cudnn_off, layout, .. } = *self;
        let [kernel, stride, dilate, pad] = [&self.kernel, &self.stride, &self.dilate, &self.pad].map(Dims::clone);
        Convolution {
            kernel,
            stride,
            dilate,
            pad,
            num_filter,
            num_group,
            workspace,
            no_bias,
            cudnn_tune,
            cudnn_off,
            layout,
        }
    }

    /// The axes of [`reverse`](Self::reverse), whose outputs are the data's spatial dimensions.
    fn slides(&self, size: &Shape) -> Result<Vec<Slide>> {
        let adj = per_axis(&self.adj, "adj", size.len(), 0)?;
        let target = per_axis(&self.target_shape, "target_shape", size.len(), 0)?;
        let slide = |(axis, slide): (usize, Slide)| {
            if size[axis] == UNKNOWN {
                let input = if target[axis] == 0 { UNKNOWN } else { target[axis] };
                return Ok(Slide { input, ..slide });
            }
            let whole = size[axis].saturating_sub(1).saturating_mul(slide.stride).saturating_add(span(&slide));
            if target.iter().any(|&len| len != 0) {
                ensure!(target[axis] <= whole, "target_shape {target} is too large: axis {axis} reaches {whole}");
                return Ok(Slide { input: target[axis], pad: (whole - target[axis]).div_ceil(2), ..slide });
            }
            ensure!(adj[axis] < slide.stride, "adj {adj} must be less than the stride {}", slide.stride);
            let input = whole.saturating_add(adj[axis]).checked_sub(2 * slide.pad).filter(|&len| len > 0);
            Ok(Slide { input: input.ok_or_else(|| error!("pad {} leaves nothing of the output", self.pad))?, ..slide })
        };
        self.reverse().slides()?.into_iter().enumerate().map(slide).collect()
    }
}

impl Signature for Deconvolution {
    fn check(&self) -> Result<()> {
        self.reverse().check()
    }

    fn inputs(&self, declared: Names) -> Names {
        self.reverse().inputs(declared)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let (reverse, filters) = (self.reverse(), self.num_filter as usize);
        let layout = reverse.image_layout()?;
        let (batch, channels, size) = layout.split(&data)?;
        let slides = self.slides(&size)?;
        reverse.per_group(channels, "input channels")?;
        shapes.set_input(
            1,
            layout.join(channels, reverse.per_group(filters, "filters")?, slides.iter().map(|slide| slide.kernel)),
        )?;
        if !self.no_bias {
            shapes.set_input(2, [filters])?;
        }
        shapes.set_output(0, layout.join(batch, filters, slides.iter().map(|slide| slide.input)))
    }
}

impl Operator for Deconvolution {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Deconvolution {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (reverse, data) = (self.reverse(), graph.shape(inputs[0]));
        let layout = reverse.image_layout()?;
        let geometry = reverse.geometry(self.slides(&layout.split(&data)?.2)?, &outputs[0].shape, &data)?;
        layout.in_nhwc(graph, inputs[0], &outputs[0], |graph, images, output| {
            let weights = layout.filters(graph, inputs[1]);
            let spread = Direction::ToInput(geometry).add_to(graph, &[images, weights], output);
            inputs.get(2).map_or(Ok(spread), |&bias| graph.expression([spread, bias], |[x, bias]| x + bias))
        })
    }
}
