//! BatchNorm by its moving statistics goes into the weights of the layer before it.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;

use super::layer::Layer;
use crate::batch_norm::Frozen;

fn fold(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let layer: Layer = found.operator(graph, "layer");
    let Frozen(norm) = found.operator(graph, "norm");
    let shape = graph.shape(found.last);
    let is_per_channel = shape.axis(norm.axis)? + 1 == shape.len();
    if !is_per_channel || !layer.is_linear() || layer.norm.is_some() {
        return Ok(None);
    }
    let statistics = found.node(graph, "norm").inputs;
    Ok(Some(Layer { norm: Some(norm), ..layer }.grown(graph, found, &statistics[1..])))
}

pub fn fusions() -> Vec<Fusion> {
    // In f16, scaled weights could leave the narrow range that keeps its digits.
    let pattern = op::<Frozen>([op::<Layer>([]).named("layer")]).named("norm").of_type(DType::F32);
    vec![Fusion { stage: Stage::Arranged, serves: Target::is_inference, pattern, replace: fold }]
}
