//! Bringing images to a given size.

use mxide_graph::prelude::*;

use crate::blend::{self, Rule};
use crate::images::{self, resized, widened};

operator! {
    /// Averages images over a grid of a given number of cells.
    "_contrib_AdaptiveAvgPooling2D" ("data") => struct AdaptivePooling {
        /// The height and width of the output, or one value for both; 1 if left out.
        output_size: Dims = Dims::default(),
    }
}

impl Signature for AdaptivePooling {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let size = match self.output_size[..] {
            [] => [1, 1],
            [both] => images::pair("output_size", &Dims(vec![both; 2]), 1)?,
            _ => images::first_pair("output_size", &self.output_size, 1)?,
        };
        images::input(shapes, 0)?.map_or(Ok(()), |data| shapes.set_output(0, resized(&data, size)))
    }
}

impl Operator for AdaptivePooling {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for AdaptivePooling {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let data = widened(graph, inputs[0]);
        blend::resize(graph, data, &outputs[0].shape, Rule::Average).map(Value::alone)
    }
}

choice! {
    enum Mode {
        Like = "like",
        OddScale = "odd_scale",
        Size = "size",
        EvenDown = "to_even_down",
        EvenUp = "to_even_up",
        OddDown = "to_odd_down",
        OddUp = "to_odd_up",
    }
}

operator! {
    /// Resizes images by bilinear interpolation.
    "_contrib_BilinearResize2D" ("data", "like") => struct BilinearResize {
        /// The new height, in mode size without scale_height.
        height: i32 = 1,
        /// The new width, in mode size without scale_width.
        width: i32 = 1,
        /// The factor for the height, in the modes size and odd_scale.
        scale_height: Option<f32> = None,
        /// The factor for the width, in the modes size and odd_scale.
        scale_width: Option<f32> = None,
        /// Where the size comes from: the parameters, the second input, or the nearest even or odd size.
        /// odd_scale scales an odd size less 1, and adds 1.
        mode: Mode = Mode::Size,
        /// Line up the centres of the corner pixels, instead of the edges of the images.
        align_corners: bool = true,
    }
}

impl BilinearResize {
    fn new_len(&self, old: usize, given: i32, scale: Option<f32>, like: usize) -> Result<usize> {
        let odd = old % 2;
        let new = match (self.mode, scale) {
            (Mode::Like, _) => like,
            (Mode::Size, None) => given.max(0) as usize,
            (Mode::OddScale, None) => bail!("mode odd_scale needs scale_height and scale_width"),
            _ if old == UNKNOWN => UNKNOWN,
            (Mode::Size, Some(scale)) => (old as f32 * scale) as usize,
            (Mode::OddScale, Some(scale)) => (((old - odd) as f32 * scale) as usize).saturating_add(odd),
            (Mode::EvenDown, _) => old - odd,
            (Mode::EvenUp, _) => old + odd,
            (Mode::OddDown, _) => (old + odd).saturating_sub(1),
            (Mode::OddUp, _) => old + 1 - odd,
        };
        ensure!(new > 0, "in mode {}, a side of {old} pixels would have none left", self.mode);
        Ok(new)
    }
}

impl Signature for BilinearResize {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.mode == Mode::Like))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, like) = (images::input(shapes, 0)?, images::input(shapes, shapes.input_count() - 1)?);
        let Some((data, like)) = data.zip(like) else { return Ok(()) };
        let height = self.new_len(data[2], self.height, self.scale_height, like[2])?;
        let width = self.new_len(data[3], self.width, self.scale_width, like[3])?;
        shapes.set_output(0, resized(&data, [height, width]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        images::dtypes_of_first(dtypes)
    }
}

impl Operator for BilinearResize {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for BilinearResize {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let data = widened(graph, inputs[0]);
        blend::resize(graph, data, &outputs[0].shape, Rule::Linear { align_corners: self.align_corners })
            .map(Value::alone)
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![AdaptivePooling::def(), BilinearResize::def()]
}
