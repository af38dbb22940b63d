//! Convolution and its transpose. Each expands to an NHWC [`Direction`] between two transposes.

mod direction;
mod transposed;

pub use direction::{Convolve, Direction};
use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_kernels::convolution as kernels;
use mxide_kernels::sliding::{Slide, Sliding};

use crate::window::{ImageLayout, per_axis};

choice! {
    pub enum Tuning { Off = "off", LimitedWorkspace = "limited_workspace", Fastest = "fastest" }
}

choice! {
    pub enum Layout { Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW", Nhwc = "NHWC", Ndhwc = "NDHWC" }
}

operator! {
    /// Slides filters over images of 1, 2 or 3 dimensions, and adds a bias to each filter's output.
    "Convolution" | "_npx_convolution" ("data", "weight", "bias") => pub struct Convolution {
        /// A filter's size along each spatial axis.
        kernel: Dims,
        /// The step between outputs; 1 by default.
        stride: Dims = Dims::default(),
        /// The step between a filter's taps; 1 by default.
        dilate: Dims = Dims::default(),
        /// The zeros on each side of the images; none by default.
        pad: Dims = Dims::default(),
        /// The number of output channels.
        num_filter: u32,
        /// The number of groups, each of which connects its own input and output channels.
        num_group: u32 = 1,
        /// Without effect.
        #[ignored = "it chooses among algorithms, which give the same result"]
        workspace: u64 = 1024,
        /// Leave out the bias.
        no_bias: bool = false,
        /// Without effect.
        #[ignored = "it chooses among algorithms, which give the same result"]
        cudnn_tune: Option<Tuning> = None,
        /// Without effect.
        #[ignored = "it chooses among algorithms, which give the same result"]
        cudnn_off: bool = false,
        /// The order of the axes of data, weight and output; channels come second by default.
        layout: Option<Layout> = None,
    }
}

impl Convolution {
    pub fn image_layout(&self) -> Result<ImageLayout> {
        ImageLayout::new(self.layout, self.kernel.len())
    }

    /// Each spatial axis, with its input and its output still to be set.
    fn slides(&self) -> Result<Vec<Slide>> {
        let of = |dims, name, least| per_axis(dims, name, self.kernel.len(), least);
        let (kernel, stride) = (of(&self.kernel, "kernel", 1)?, of(&self.stride, "stride", 1)?);
        let (dilate, pad) = (of(&self.dilate, "dilate", 1)?, of(&self.pad, "pad", 0)?);
        let slide = |axis: usize| Slide {
            kernel: kernel[axis],
            stride: stride[axis],
            dilate: dilate[axis],
            pad: pad[axis],
            ..Slide::UNIT
        };
        Ok((0..kernel.len()).map(slide).collect())
    }

    /// The channels that each group has of `channels`.
    fn per_group(&self, channels: usize, name: &str) -> Result<usize> {
        let groups = self.num_group as usize;
        ensure!(
            channels == UNKNOWN || channels.is_multiple_of(groups),
            "{channels} {name} cannot form num_group={groups} groups"
        );
        Ok(if channels == UNKNOWN { UNKNOWN } else { channels / groups })
    }

    /// The NHWC kernel for data and an output of these shapes.
    pub fn forward_geometry(&self, data: &Shape, output: &Shape) -> Result<kernels::Convolution> {
        self.geometry(self.slides()?, data, output)
    }

    /// The kernel that takes images of one shape to those of another.
    fn geometry(&self, slides: Vec<Slide>, from: &Shape, to: &Shape) -> Result<kernels::Convolution> {
        let layout = self.image_layout()?;
        let ((batch, inputs, from), (_, outputs, to)) = (layout.split(from)?, layout.split(to)?);
        // The shape rules allow 0 channels, which is how Gluon defers them under NumPy's shapes.
        ensure!(inputs > 0 && outputs > 0, "{inputs} channels cannot be convolved into {outputs}");
        let axes: Vec<_> = slides
            .iter()
            .enumerate()
            .map(|(axis, &slide)| Slide { input: from[axis], output: to[axis], ..slide })
            .collect();
        Ok(kernels::Convolution {
            inputs,
            outputs,
            groups: self.num_group as usize,
            sliding: Sliding::new(batch, &axes),
        })
    }
}

/// The distance from a filter's first tap to its last, inclusive.
fn span(slide: &Slide) -> usize {
    (slide.kernel - 1) * slide.dilate + 1
}

impl Signature for Convolution {
    fn check(&self) -> Result<()> {
        ensure!(self.num_group > 0, "num_group must be positive");
        ensure!(self.num_filter > 0, "num_filter must be positive");
        self.per_group(self.num_filter as usize, "filters")?;
        self.image_layout().and(self.slides()).map(drop)
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(if self.no_bias { 2 } else { 3 })
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let (layout, slides, filters) = (self.image_layout()?, self.slides()?, self.num_filter as usize);
        let (batch, channels, size) = layout.split(&data)?;
        shapes.set_input(
            1,
            layout.join(filters, self.per_group(channels, "input channels")?, slides.iter().map(|slide| slide.kernel)),
        )?;
        if !self.no_bias {
            shapes.set_input(2, [filters])?;
        }
        let output = |(slide, &len): (&Slide, &usize)| match len.saturating_add(2 * slide.pad).checked_sub(span(slide))
        {
            _ if len == UNKNOWN => Ok(UNKNOWN),
            Some(room) => Ok(room / slide.stride + 1),
            None => bail!("the kernel {} is larger than the padded data of shape {data}", self.kernel),
        };
        shapes.set_output(
            0,
            layout.join(batch, filters, slides.iter().zip(size.iter()).map(output).collect::<Result<Vec<_>>>()?),
        )?;

        let (batch, _, size) = layout.split(&shapes.partial_output(0).unwrap_or_default())?;
        let input = |(slide, &len): (&Slide, &usize)| match (len, slide.stride) {
            (..UNKNOWN, 1) => (len + span(slide)).saturating_sub(1 + 2 * slide.pad),
            _ => UNKNOWN,
        };
        shapes.set_input(0, layout.join(batch, channels, slides.iter().zip(size.iter()).map(input)))
    }
}

impl Operator for Convolution {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Convolution {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let layout = self.image_layout()?;
        let geometry = self.forward_geometry(&graph.shape(inputs[0]), &outputs[0].shape)?;
        layout.in_nhwc(graph, inputs[0], &outputs[0], |graph, images, output| {
            let operands = [&[images, layout.filters(graph, inputs[1])], &inputs[2..]].concat();
            Ok(Direction::Forward(geometry).add_to(graph, &operands, output))
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    let first_version =
        OpDef::new("Convolution_v1", "The same as Convolution.", &["data", "weight", "bias"], |same: Convolution| same);
    let without_ncw = |arguments: &mut Vec<Field>| {
        arguments.iter_mut().for_each(|argument| argument.type_text = argument.type_text.replace("'NCW', ", ""));
    };
    vec![Convolution::def(), first_version.listed_as(without_ncw), transposed::Deconvolution::def()]
}
