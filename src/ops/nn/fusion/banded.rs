//! Joins layers that would hand a large image from one to the next, so that they work on it in bands.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op_where};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::{self as kernels, Banded, Convolution};
use mxide_kernels::pooling::Pooling;

use super::packed::Fused;
use crate::pooling::ChannelsLastPooling;
use crate::subnormals;

#[derive(Clone)]
enum Middle {
    Convolution(Box<Fused>),
    Maximum(Pooling),
}

/// Reads the data, and then the other inputs of each of its layers.
#[derive(Clone)]
struct Joined {
    before: Option<Fused>,
    middle: Middle,
    after: Option<Fused>,
}

impl Signature for Joined {}

impl Operator for Joined {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Joined {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let _flushed = subnormals::flushed(inputs[0].dtype);
        let mut parameters = &inputs[1..];
        let before = self.before.as_ref().map(|layer| layer.take_layer(&mut parameters));
        let middle = match &self.middle {
            Middle::Convolution(layer) => kernels::Middle::Convolution(layer.take_layer(&mut parameters)),
            Middle::Maximum(pooling) => kernels::Middle::Maximum(*pooling),
        };
        let after = self.after.as_ref().map(|layer| layer.take_layer(&mut parameters));
        Banded { before, middle, after }.forward(inputs[0].data(), outputs[0].data())
    }
}

impl Joined {
    /// Takes the place of the two nodes that were found, under the name of one of them.
    fn replace(self, graph: &mut Graph, found: &Found, named: &str) -> Value {
        let mut inputs = found.node(graph, "first").inputs;
        inputs.extend_from_slice(&found.node(graph, "second").inputs[1..]);
        graph.layer = found.node(graph, named).name;
        graph.add_one("_banded_layers", self, &inputs, graph.spec(found.last).clone())
    }
}

fn geometry(op: &Op) -> Option<&Convolution> {
    op.downcast().filter(|Fused(layer)| !layer.is_transposed).map(|Fused(layer)| &layer.geometry)
}

fn is_depthwise(op: &Op) -> bool {
    geometry(op).is_some_and(Convolution::is_worth_separating)
}

fn is_pointwise(op: &Op) -> bool {
    geometry(op).is_some_and(Convolution::is_pointwise)
}

fn gives_bands(op: &Op) -> bool {
    geometry(op).is_some_and(Convolution::gives_bands)
}

fn is_maximum(op: &Op) -> bool {
    op.downcast::<ChannelsLastPooling>().is_some_and(|pooling| pooling.0.takes_bands())
}

/// A block that ends with a convolution, and that convolution.
fn open_block(op: &Op) -> Option<(Option<&Fused>, &Fused)> {
    match op.downcast() {
        Some(Joined { before, middle: Middle::Convolution(middle), after: None }) => Some((before.as_ref(), middle)),
        _ => op
            .downcast()
            .filter(|_| is_depthwise(op) || (gives_bands(op) && !is_pointwise(op)))
            .map(|layer| (None, layer)),
    }
}

// Only the last layer may have a residual. A dense layer counts as pointwise too, but may take a whole image for one
// pixel, which its geometry tells.

fn join_expansion(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let before: Fused = found.operator(graph, "first");
    let middle: Fused = found.operator(graph, "second");
    let [given, taken] = [&before, &middle].map(|layer| layer.0.geometry);
    let has_same_rows = given.sliding.axes.map(|axis| axis.output) == taken.sliding.axes.map(|axis| axis.input);
    if before.0.has_residual || given.outputs != taken.inputs || !has_same_rows {
        return Ok(None);
    }
    let joined = Joined { before: Some(before), middle: Middle::Convolution(middle.into()), after: None };
    Ok(Some(joined.replace(graph, found, "second")))
}

fn join_maximum(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let before: Fused = found.operator(graph, "first");
    let pooling = found.operator::<ChannelsLastPooling>(graph, "second").0;
    if before.0.has_residual {
        return Ok(None);
    }
    let joined = Joined { before: Some(before), middle: Middle::Maximum(pooling), after: None };
    Ok(Some(joined.replace(graph, found, "first")))
}

fn join_projection(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let first = found.node(graph, "first");
    let Some((before, middle)) = first.op.as_ref().and_then(open_block) else { return Ok(None) };
    let after: Fused = found.operator(graph, "second");
    if middle.0.has_residual || after.0.geometry.inputs != middle.0.geometry.outputs {
        return Ok(None);
    }
    let joined =
        Joined { before: before.cloned(), middle: Middle::Convolution(middle.clone().into()), after: Some(after) };
    Ok(Some(joined.replace(graph, found, "first")))
}

pub fn fusions() -> Vec<Fusion> {
    let pair = |first, second, replace| Fusion {
        stage: Stage::Lowered,
        serves: Target::is_cpu_inference,
        pattern: op_where(second, [op_where(first, []).named("first")]).named("second"),
        replace,
    };
    vec![
        pair(is_pointwise, is_depthwise, join_expansion),
        pair(gives_bands, is_maximum, join_maximum),
        pair(|op| open_block(op).is_some(), is_pointwise, join_projection),
    ]
}
