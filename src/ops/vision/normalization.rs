//! Normalising each sample by its own statistics.

use mxide_graph::prelude::*;

use crate::images::widened;
use crate::local_response::LocalResponse;
use crate::standardize::standardize;

/// What is known of the data, which has the output's shape and a channel axis.
pub fn with_channels(shapes: &mut Shapes) -> Result<Option<Shape>> {
    shapes.same([0], [0])?;
    let Some(data) = shapes.partial_input(0) else { return Ok(None) };
    ensure!(data.len() >= 2, "data must have a batch axis and a channel axis, but has shape {data}");
    Ok(Some(data))
}

operator! {
    /// Gives each channel of each sample mean 0 and variance 1, then scales it by gamma and adds beta.
    "InstanceNorm" ("data", "gamma", "beta") => struct InstanceNorm {
        /// Added to the variance, to avoid dividing by 0.
        eps: f32 = 1e-3,
    }
}

impl Signature for InstanceNorm {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = with_channels(shapes)? else { return Ok(()) };
        (1..3).try_for_each(|input| shapes.set_input(input, [data[1]]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for InstanceNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for InstanceNorm {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        Ok(Value::alone(standardize(graph, inputs, outputs[0].shape[1], self.eps)?[0]))
    }
}

operator! {
    /// Gives each group of channels of each sample mean 0 and variance 1, then scales it by gamma and adds beta.
    "GroupNorm" ("data", "gamma", "beta") => struct GroupNorm {
        /// The number of groups, each with one value of gamma and beta.
        num_groups: i32 = 1,
        /// Added to the variance, to avoid dividing by 0.
        eps: f32 = 1e-5,
        /// Also output each group's mean and standard deviation.
        output_mean_var: bool = false,
    }
}

impl Signature for GroupNorm {
    fn check(&self) -> Result<()> {
        ensure!(self.num_groups > 0, "num_groups must be positive, but is {}", self.num_groups);
        Ok(())
    }

    fn outputs(&self) -> Names {
        Names::of(&["output", "mean", "std"])
    }

    fn hidden_outputs(&self) -> usize {
        if self.output_mean_var { 0 } else { 2 }
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = with_channels(shapes)? else { return Ok(()) };
        let (channels, groups) = (data[1], self.num_groups as usize);
        ensure!(channels == UNKNOWN || channels % groups == 0, "{channels} channels do not make {groups} equal groups");
        (1..3).try_for_each(|index| shapes.set_input(index, [groups]).and(shapes.set_output(index, [data[0], groups])))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for GroupNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for GroupNorm {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        standardize(graph, inputs, self.num_groups as usize, self.eps)
    }
}

choice! {
    enum Extent { Channel = "channel", Instance = "instance", Spatial = "spatial" }
}

operator! {
    /// Divides data by its Euclidean norm.
    "L2Normalization" ("data") => struct L2Normalization {
        /// Added to the sum of squares, to avoid dividing by 0.
        eps: f32 = 1e-10,
        /// What a norm spans: the channels at one position, a whole sample, or the positions of one channel.
        mode: Extent = Extent::Instance,
    }
}

impl Signature for L2Normalization {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if self.mode == Extent::Instance { shapes.all_same() } else { with_channels(shapes).map(drop) }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for L2Normalization {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for L2Normalization {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let is_spanned = |axis| match self.mode {
            Extent::Channel => axis == 1,
            Extent::Instance => axis >= 1,
            Extent::Spatial => axis >= 2,
        };
        let norms = outputs[0].shape.iter().enumerate().map(|(axis, &len)| if is_spanned(axis) { 1 } else { len });
        let data = widened(graph, inputs[0]);
        let squares = graph.expression([data], |[x]| x * x)?;
        let sums = graph.sum_to(squares, norms.collect::<Shape>())?;
        let norms = graph.expression([sums], |[sum]| (sum + f64::from(self.eps)).sqrt())?;
        graph.expression([data, norms], |[x, norm]| x / norm).map(Value::alone)
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![InstanceNorm::def(), GroupNorm::def(), L2Normalization::def(), LocalResponse::def()]
}
