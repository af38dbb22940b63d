use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

use crate::images::{self, resized};

operator! {
    /// Cuts a rectangle out of images, of a given size or of the size of a second input's images.
    "Crop" ("data[]") => struct Crop {
        /// The number of inputs, 1 or 2.
        num_args: i32,
        /// The row and column of the rectangle's top left corner.
        offset: Dims = Dims(vec![0, 0]),
        /// The rectangle's height and width, if there is one input.
        h_w: Dims = Dims(vec![0, 0]),
        /// Take the rectangle from the middle, instead of from the offset.
        center_crop: bool = false,
    }
}

impl Signature for Crop {
    fn check(&self) -> Result<()> {
        ensure!(matches!(self.num_args, 1 | 2), "num_args must be 1 or 2, but is {}", self.num_args);
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        let size = match self.num_args {
            1 => images::pair("h_w", &self.h_w, 1)?,
            _ => images::input(shapes, 1)?.map_or([UNKNOWN; 2], |like| [like[2], like[3]]),
        };
        shapes.set_output(0, resized(&data, size))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        images::dtypes_of_first(dtypes)
    }
}

impl Operator for Crop {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Crop {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (from, to) = (graph.shape(inputs[0]), &outputs[0].shape);
        let centred = [2, 3].map(|axis| from[axis].saturating_sub(to[axis]) / 2);
        let [top, left] = if self.center_crop { centred } else { images::pair("offset", &self.offset, 0)? };
        let fits = top + to[2] <= from[2] && left + to[3] <= from[3];
        ensure!(fits, "a crop of {} by {} at ({top},{left}) does not fit in shape {from}", to[2], to[3]);
        Ok(Value::alone(graph.gather(inputs[0], Window::whole(&from).slice(2, top, to[2], 1).slice(3, left, to[3], 1))))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Crop::def().listed_as(|arguments| arguments[0].type_text = "Symbol or Symbol[]".into())]
}
