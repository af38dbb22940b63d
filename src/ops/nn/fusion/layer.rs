//! A convolution or a dense layer, in the form that takes in what follows it.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, any, op};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::sliding::Sliding;

use super::tail::Finish;
use crate::batch_norm::BatchNorm;
use crate::convolution::Direction;
use crate::fully_connected::FullyConnected;

/// `finish(norm(product) + residual)`. Its inputs are the data, the weights, and then those of these that it has: the
/// bias, the four of `norm`, the residual, and the slopes of `finish`.
#[derive(Clone)]
pub struct Layer {
    /// The user's operator.
    pub name: &'static str,
    pub geometry: Convolution,
    /// Whether the product leads from the geometry's output to its input, as a deconvolution's does.
    pub is_transposed: bool,
    pub has_bias: bool,
    pub norm: Option<BatchNorm>,
    pub has_residual: bool,
    pub finish: Finish,
}

impl Layer {
    pub fn channels(&self) -> usize {
        if self.is_transposed { self.geometry.inputs } else { self.geometry.outputs }
    }

    /// The weights, the bias and the inputs of `norm`.
    pub fn parameter_count(&self) -> usize {
        1 + usize::from(self.has_bias) + if self.norm.is_some() { 4 } else { 0 }
    }

    /// Whether nothing has come between the product and its reader that a change of the weights could not give.
    pub fn is_linear(&self) -> bool {
        !self.has_residual && self.finish == Finish::None
    }

    /// Takes the place of the node that was found as `"layer"`, with some inputs more.
    pub fn grown(self, graph: &mut Graph, found: &Found, more_inputs: &[Value]) -> Value {
        let mut node = found.node(graph, "layer");
        node.inputs.extend_from_slice(more_inputs);
        graph.layer = node.name;
        graph.add_one(self.name, self, &node.inputs, node.outputs[0].clone())
    }
}

impl Signature for Layer {}

impl Operator for Layer {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

fn start(graph: &mut Graph, found: &Found, geometry: Convolution, is_transposed: bool) -> Option<Value> {
    let node = found.node(graph, "layer");
    let layer = Layer {
        name: node.op.as_ref()?.name(),
        geometry,
        is_transposed,
        has_bias: node.inputs.len() > 2,
        norm: None,
        has_residual: false,
        finish: Finish::None,
    };
    Some(layer.grown(graph, found, &[]))
}

fn from_convolution(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    Ok(match found.operator(graph, "layer") {
        Direction::Forward(geometry) => start(graph, found, geometry, false),
        Direction::ToInput(geometry) if geometry.spreads_by_phases() => start(graph, found, geometry, true),
        _ => None,
    })
}

fn from_forward_convolution(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let Direction::Forward(geometry) = found.operator(graph, "layer") else { return Ok(None) };
    Ok(start(graph, found, geometry, false))
}

fn from_dense_layer(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    // Packing only pays for a dense layer's weights if they stay the same.
    if graph.nodes[found.value("weights").node].op.is_some() {
        return Ok(None);
    }
    let dense: FullyConnected = found.operator(graph, "layer");
    let [rows, inputs] = dense.as_matrix(&graph.shape(found.value("data")));
    let geometry =
        Convolution { inputs, outputs: dense.num_hidden as usize, groups: 1, sliding: Sliding::new(rows, &[]) };
    Ok(start(graph, found, geometry, false))
}

pub fn fusions() -> Vec<Fusion> {
    let operands = |dtype| [any("data").of_type(dtype), any("weights")];
    let convolution = |dtype| op::<Direction>(operands(dtype)).named("layer");
    let fusion = |serves, pattern, replace| Fusion { stage: Stage::Arranged, serves, pattern, replace };
    vec![
        fusion(Target::is_cpu_inference, convolution(DType::F32), from_convolution),
        fusion(Target::is_cpu_inference, op::<FullyConnected>(operands(DType::F32)).named("layer"), from_dense_layer),
        fusion(Target::is_gpu_inference, convolution(DType::F32).or(convolution(DType::F16)), from_forward_convolution),
    ]
}
