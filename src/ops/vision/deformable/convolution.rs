//! Deformable convolution: sampled patches, and then a convolution of one pixel.

use mxide_graph::params::{Field, UNLISTED};
use mxide_graph::prelude::*;
use mxide_kernels::sliding::Slide;

use super::patches::Patches;
use crate::images;

/// The most that a kernel, stride, dilation or padding may be, which keeps arithmetic on them from overflowing.
const LARGEST: usize = 1 << 20;
const TO_LAST: &[usize] = &[0, 2, 3, 1];

choice! {
    enum Layout { Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW" }
}

params! {
    struct Settings {
        /// The filters' height and width.
        kernel: Dims,
        /// The distance between positions; 1 if left out.
        stride: Dims = Dims::default(),
        /// The distance between a filter's taps; 1 if left out.
        dilate: Dims = Dims::default(),
        /// How far the positions reach beyond the image; 0 if left out.
        pad: Dims = Dims::default(),
        /// The number of output channels.
        num_filter: i32,
        /// The number of groups of channels that are convolved apart.
        num_group: i32 = 1,
        /// The number of groups of input channels that have offsets of their own.
        num_deformable_group: i32 = 1,
        /// Without effect.
        #[ignored = "it bounds the working memory of MXNet's kernel"]
        workspace: u64 = 1024,
        /// Leave out the bias.
        no_bias: bool = false,
        /// Without effect.
        #[ignored = "it bounds the working memory of MXNet's kernel"]
        im2col_step: u32 = 64 => UNLISTED,
        /// The order of the axes, which must be NCHW.
        layout: Option<Layout> = None,
    }
}

struct Convolution {
    settings: Settings,
    is_modulated: bool,
}

impl Convolution {
    fn weight_index(&self) -> usize {
        2 + usize::from(self.is_modulated)
    }

    fn patches(&self, data: &Shape) -> Result<Patches> {
        let settings = &self.settings;
        ensure!(settings.layout.is_none_or(|layout| layout == Layout::Nchw), "the layout must be NCHW");
        let pair = |name, dims: &Dims, least| {
            let pair = if dims.is_empty() && name != "kernel" {
                [least as usize; 2]
            } else {
                images::pair(name, dims, least)?
            };
            ensure!(pair.iter().all(|&value| value <= LARGEST), "{name} {dims} is too large");
            Ok(pair)
        };
        let (kernel, stride) = (pair("kernel", &settings.kernel, 1)?, pair("stride", &settings.stride, 1)?);
        let (dilate, pad) = (pair("dilate", &settings.dilate, 1)?, pair("pad", &settings.pad, 0)?);
        let slide = |axis: usize| {
            let (input, reach) = (data[2 + axis], dilate[axis] * (kernel[axis] - 1) + 1);
            let Some(room) = input.saturating_add(2 * pad[axis]).checked_sub(reach) else {
                bail!("a kernel that spans {reach} does not fit {input} pixels with a padding of {}", pad[axis])
            };
            let (kernel, stride, dilate, pad) = (kernel[axis], stride[axis], dilate[axis], pad[axis]);
            let output = if input == UNKNOWN { UNKNOWN } else { room / stride + 1 };
            Ok(Slide { input, output, kernel, stride, dilate, pad })
        };
        let divisor = |name, count| {
            let count = images::positive(name, count)?;
            let divides = data[1] == UNKNOWN || data[1].is_multiple_of(count);
            ensure!(divides, "{name} ({count}) does not divide the {} channels", data[1]);
            Ok(count)
        };
        Ok(Patches {
            slides: [slide(0)?, slide(1)?],
            channels: data[1],
            groups: divisor("num_group", settings.num_group)?,
            offset_groups: divisor("num_deformable_group", settings.num_deformable_group)?,
            is_modulated: self.is_modulated,
        })
    }
}

impl Signature for Convolution {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(self.weight_index() + 1 + usize::from(!self.settings.no_bias))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(offsets) = shapes.partial_input(1).filter(|offsets| !offsets.is_empty()) {
            shapes.set_input(0, [offsets[0], UNKNOWN, UNKNOWN, UNKNOWN])?;
        }
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        let Patches { slides: [down, across], groups, offset_groups, .. } = self.patches(&data)?;
        let filters = images::positive("num_filter", self.settings.num_filter)?;
        ensure!(filters.is_multiple_of(groups), "num_group ({groups}) does not divide the {filters} filters");
        let output = Shape::from([data[0], filters, down.output, across.output]);
        let samples = offset_groups.saturating_mul(down.kernel * across.kernel);
        shapes.set_input(1, output.with(1, samples.saturating_add(samples)))?;
        if self.is_modulated {
            shapes.set_input(2, output.with(1, samples))?;
        }
        let per_group = if data[1] == UNKNOWN { UNKNOWN } else { data[1] / groups };
        shapes.set_input(self.weight_index(), [filters, per_group, down.kernel, across.kernel])?;
        (self.weight_index() + 1..shapes.input_count()).try_for_each(|bias| shapes.set_input(bias, [filters]))?;
        shapes.set_output(0, output)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for Convolution {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Convolution {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (patches, output) = (self.patches(&graph.shape(inputs[0]))?, &outputs[0].shape);
        let mut operands: Vec<_> = inputs.iter().map(|&input| images::widened(graph, input)).collect();
        operands[..=self.weight_index()].iter_mut().for_each(|operand| *operand = graph.permute(*operand, TO_LAST));
        let (sampled, layers) = operands.split_at(self.weight_index());
        let depth = graph.shape(layers[0]).size_of(1..);
        let rows = Spec::new([output[0], output[2], output[3], depth * patches.groups], graph.dtype(sampled[0]));
        rows.check()?;
        let rows = graph.add_one("_deformable_patches", patches, sampled, rows);
        let filters = graph.reshape(layers[0], [output[1], 1, 1, depth])?;
        let Settings { num_filter, num_group, no_bias, .. } = &self.settings;
        let params: [(_, &dyn ToString); 5] = [
            ("kernel", &"(1,1)"),
            ("layout", &"NHWC"),
            ("num_filter", num_filter),
            ("num_group", num_group),
            ("no_bias", no_bias),
        ];
        let result = graph.call("Convolution", &params, &[&[rows, filters], &layers[1..]].concat())?;
        Ok(graph.permute(result, &[0, 3, 1, 2]).alone())
    }
}

/// MXNet lists the modulated form's counts as unsigned, and one more parameter.
fn list_as_modulated(arguments: &mut Vec<Field>) {
    for count in arguments.iter_mut().filter(|field| field.name.starts_with("num_")) {
        count.type_text = Field::new("", "", (count.name != "num_filter").then_some(1u32), None).type_text;
    }
    arguments.insert(arguments.len() - 1, Field::new("im2col_step", "Without effect.", Some(64u32), None));
}

pub fn operators() -> Vec<OpDef> {
    let build = |is_modulated| move |settings| Convolution { settings, is_modulated };
    let plain = "A convolution whose taps each move by an offset (down, right) at each position.";
    let modulated = "A convolution whose taps each move by an offset (down, right), and are multiplied by a mask.";
    vec![
        OpDef::new("_contrib_DeformableConvolution", plain, &["data", "offset", "weight", "bias"], build(false)),
        OpDef::new(
            "_contrib_ModulatedDeformableConvolution",
            modulated,
            &["data", "offset", "mask", "weight", "bias"],
            build(true),
        )
        .listed_as(list_as_modulated),
    ]
}
