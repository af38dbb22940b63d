//! A convolution or a dense layer, in the form that takes in what follows it.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::{self as kernels, Convolution};
use mxide_kernels::epilogue::Gate;

use crate::batch_norm::BatchNorm;
use crate::convolution::{Convolve, Direction};
use crate::fully_connected::Dense;

/// A place among a node's inputs.
pub type Slot = usize;

/// A [post-op](mxide_kernels::epilogue::PostOp) whose arrays are inputs of its node.
#[derive(Clone)]
pub enum PostOp {
    Bias(Slot),
    Scale(Slot),
    /// By gamma, beta, the means and the variances.
    Normalize(BatchNorm, [Slot; 4]),
    /// One array holds the scales and then the bias.
    ScaleAndBias(Slot),
    Add(Slot),
    Multiply(Slot),
    Clamp(f32, f32),
    LeakyRelu(Slot),
    /// With a slope for each channel that the graph has as a constant.
    FixedLeakyRelu(Vec<f32>),
    Gate(Gate<f32>),
    Map(Program),
}

/// A product of its first input with the weights in its second, and an epilogue.
#[derive(Clone)]
pub struct FusedLayer {
    /// The user's operator.
    pub name: &'static str,
    pub geometry: Convolution,
    pub direction: kernels::Direction,
    pub post_ops: Vec<PostOp>,
    /// The type that the model gives its data.
    pub dtype: DType,
}

impl FusedLayer {
    pub fn channels(&self) -> usize {
        if self.direction == kernels::Direction::Forward { self.geometry.outputs } else { self.geometry.inputs }
    }
}

impl GivenOutputs for FusedLayer {}

impl Operator for FusedLayer {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }

    fn sums_in_f32(&self, input: usize) -> bool {
        input == 0 || self.post_ops.iter().any(|post_op| matches!(*post_op, PostOp::Add(slot) if slot == input))
    }

    fn batch_twin(&self, _: &[Spec], _: &[Spec], parts: usize) -> Option<BatchTwin> {
        let geometry = Convolution { sliding: self.geometry.sliding.part_of_batch(parts)?, ..self.geometry };
        let whole_array = |post_op: &PostOp| match *post_op {
            PostOp::Add(slot) | PostOp::Multiply(slot) => Some(slot),
            _ => None,
        };
        let batched = [0].into_iter().chain(self.post_ops.iter().filter_map(whole_array)).collect();
        let twin = Op::internal(self.name, Self { geometry, ..self.clone() });
        geometry.repays_reading_weights().then_some(BatchTwin { op: Some(twin), batched })
    }
}

/// What a value was before it was cast to a 16-bit float, as automatic mixed precision does to every parameter.
pub fn before_narrowing(graph: &Graph, value: Value) -> Value {
    let node = &graph.nodes[value.node];
    let is_cast = node.op.as_ref().and_then(Op::expression).is_some_and(Program::is_identity);
    let is_wider = |&input: &Value| *graph.spec(input) == Spec::new(graph.shape(value), DType::F32);
    node.inputs.first().copied().filter(|input| is_cast && is_wider(input)).unwrap_or(value)
}

fn start(graph: &mut Graph, found: &Found, geometry: Convolution, direction: kernels::Direction) -> Option<Value> {
    let node = found.node(graph, "layer");
    let post_ops = Vec::from_iter((node.inputs.len() > 2).then_some(PostOp::Bias(2)));
    let layer = FusedLayer {
        name: node.op.as_ref()?.name(),
        geometry,
        direction,
        post_ops,
        dtype: graph.dtype(node.inputs[0]),
    };
    let has_terms = node.inputs.iter().all(|&input| graph.shape(input).size() > 0);
    graph.layer = node.name;
    has_terms.then(|| graph.add_one(layer.name, layer, &node.inputs, node.outputs[0].clone()))
}

fn from_convolution(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    Ok(match found.operator::<Convolve>(graph, "layer").direction {
        Direction::Forward(geometry) => start(graph, found, geometry, kernels::Direction::Forward),
        Direction::ToInput(geometry) => start(graph, found, geometry, kernels::Direction::Transposed),
        Direction::ToWeights(_) => None,
    })
}

fn from_forward_convolution(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let Direction::Forward(geometry) = found.operator::<Convolve>(graph, "layer").direction else { return Ok(None) };
    Ok(start(graph, found, geometry, kernels::Direction::Forward))
}

fn from_dense_layer(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let geometry = found.operator::<Dense>(graph, "layer").geometry;
    Ok(start(graph, found, geometry, kernels::Direction::Forward))
}

pub fn fusions() -> Vec<Fusion> {
    use DType::{BF16, F16, F32};
    let of_types = |pattern: mxide_graph::fusion::Pattern, dtypes: &[DType]| {
        let typed = dtypes.iter().map(|&dtype| pattern.clone().of_type(dtype));
        typed.reduce(|either, or| either.or(or)).expect("there is a type").named("layer")
    };
    let fusion = |serves, pattern, replace| Fusion { stage: Stage::Arranged, serves, pattern, replace };
    vec![
        fusion(Target::is_cpu_inference, of_types(op::<Convolve>([]), &[F32, F16, BF16]), from_convolution),
        fusion(Target::is_cpu_inference, of_types(op::<Dense>([]), &[F32, F16, BF16]), from_dense_layer),
        fusion(Target::is_gpu_inference, of_types(op::<Convolve>([]), &[F32, F16]), from_forward_convolution),
    ]
}
