use mxide_graph::prelude::*;

use crate::blend::{self, Rule};
use crate::images::{self, resized};

choice! {
    pub enum Sampling { Bilinear = "bilinear", Nearest = "nearest" }
}

choice! {
    pub enum Combination { Concat = "concat", Sum = "sum" }
}

operator! {
    /// Enlarges images by a whole factor, by repeating pixels or by a transposed convolution of each channel.
    "UpSampling" ("data[]") => pub struct UpSampling {
        /// The factor for the first input. Other images are brought to the same size.
        scale: i32,
        /// The number of channels in bilinear sampling, or 0 to take it from the data.
        num_filter: i32 = 0,
        /// Bilinear sampling takes the data and a weight; nearest takes any number of images.
        sample_type: Sampling,
        /// Whether several images are joined along their channels or added.
        multi_input_mode: Combination = Combination::Concat,
        /// The number of images, in nearest sampling.
        num_args: i32,
        /// Accepted for compatibility; it has no effect.
        #[ignored = "it bounds the working memory of MXNet's kernel"]
        workspace: u64 = 512,
    }
}

impl UpSampling {
    fn kernel(&self) -> usize {
        2 * self.scale as usize - self.scale as usize % 2
    }

    fn output_channels(&self, shapes: &mut Shapes, first: &Shape, size: [usize; 2]) -> Result<usize> {
        let (is_sum, mut channels) = (self.multi_input_mode == Combination::Sum, first[1]);
        for index in 1..shapes.input_count() {
            shapes.set_input(index, [first[0], if is_sum { first[1] } else { UNKNOWN }, UNKNOWN, UNKNOWN])?;
            let other = shapes.partial_input(index).unwrap_or_else(|| Shape::unknown(4));
            let divides =
                |axis: usize| size[axis].max(other[2 + axis]) == UNKNOWN || size[axis].is_multiple_of(other[2 + axis]);
            ensure!(divides(0) && divides(1), "no whole factor takes shape {other} to {} by {}", size[0], size[1]);
            channels = if is_sum { channels } else { channels.saturating_add(other[1]) };
        }
        Ok(channels)
    }

    fn deconvolve(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Value> {
        let (channels, scale) = (graph.shape(inputs[0])[1], self.scale as usize);
        let [kernel, stride, pad] = [self.kernel(), scale, scale / 2].map(|size| format!("({size},{size})"));
        let params: [(_, &dyn ToString); _] = [
            ("kernel", &kernel),
            ("stride", &stride),
            ("pad", &pad),
            ("num_filter", &channels),
            ("num_group", &channels),
            ("no_bias", &true),
        ];
        graph.call("Deconvolution", &params, inputs)
    }
}

impl Signature for UpSampling {
    fn check(&self) -> Result<()> {
        ensure!(self.scale > 0, "scale must be positive, but is {}", self.scale);
        ensure!(self.num_args > 0, "num_args must be positive, but is {}", self.num_args);
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        match self.sample_type {
            Sampling::Bilinear => Names::of(&["data", "weight"]),
            Sampling::Nearest => Names::numbered("arg", self.num_args as usize),
        }
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (self.sample_type == Sampling::Bilinear && input == 1).then_some(r#"["bilinear", {}]"#)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        let size = [data[2], data[3]].map(|len| len.saturating_mul(self.scale as usize));
        let channels = if self.sample_type == Sampling::Bilinear {
            let (filters, channels) = (self.num_filter, data[1]);
            let fits = filters == 0 || channels == UNKNOWN || channels == filters as usize;
            ensure!(fits, "num_filter is {filters}, but data has {channels} channels");
            shapes.set_input(1, [channels, 1, self.kernel(), self.kernel()])?;
            channels
        } else {
            self.output_channels(shapes, &data, size)?
        };
        shapes.set_output(0, resized(&data.with(1, channels), size))
    }
}

impl Operator for UpSampling {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for UpSampling {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        if self.sample_type == Sampling::Bilinear {
            return self.deconvolve(graph, inputs).map(Value::alone);
        }
        let enlarge = |&images: &Value| blend::resize(graph, images, &outputs[0].shape, Rule::Nearest);
        let parts: Values = inputs.iter().map(enlarge).collect::<Result<_>>()?;
        if self.multi_input_mode == Combination::Concat && parts.len() > 1 {
            return graph.call("Concat", &[("num_args", &parts.len())], &parts).map(Value::alone);
        }
        parts[1..]
            .iter()
            .try_fold(parts[0], |sum, &part| graph.expression([sum, part], |[a, b]| a + b))
            .map(Value::alone)
    }
}
