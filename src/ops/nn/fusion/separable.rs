//! Joins a large depthwise convolution with the pointwise ones before and after it.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op_where};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::Separable;

use super::packed::Fused;
use crate::subnormals;

/// Reads the data, and then the other inputs of each of its layers.
#[derive(Clone)]
struct Joined {
    expand: Option<Fused>,
    depthwise: Fused,
    project: Option<Fused>,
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
        let expand = self.expand.as_ref().map(|layer| layer.take_layer(&mut parameters));
        let depthwise = self.depthwise.take_layer(&mut parameters);
        let project = self.project.as_ref().map(|layer| layer.take_layer(&mut parameters));
        Separable { expand, depthwise, project }.forward(inputs[0].data(), outputs[0].data())
    }
}

impl Joined {
    /// A block that still lacks its projection.
    fn open(op: &Op) -> Option<Self> {
        let alone = |layer: &Fused| Self { expand: None, depthwise: layer.clone(), project: None };
        let open = op.downcast::<Fused>().filter(|_| is_depthwise(op)).map(alone);
        open.or_else(|| op.downcast::<Self>().filter(|joined| joined.project.is_none()).cloned())
    }

    fn channels(&self) -> usize {
        self.depthwise.0.geometry.inputs
    }

    /// Takes the place of the two nodes that were found, under the name of the one that has the depthwise layer.
    fn replace(self, graph: &mut Graph, found: &Found, middle: &str) -> Value {
        let mut inputs = found.node(graph, "first").inputs;
        inputs.extend_from_slice(&found.node(graph, "second").inputs[1..]);
        graph.layer = found.node(graph, middle).name;
        graph.add_one("_separable_convolution", self, &inputs, graph.spec(found.last).clone())
    }
}

fn is_depthwise(op: &Op) -> bool {
    op.downcast().is_some_and(|Fused(layer)| !layer.is_transposed && layer.geometry.is_worth_separating())
}

fn is_pointwise(op: &Op) -> bool {
    op.downcast().is_some_and(|Fused(layer)| !layer.is_transposed && layer.geometry.is_pointwise())
}

// Only the last layer may have a residual. A dense layer counts as pointwise too, but may take a whole image for one
// pixel, which the numbers of channels tell.

fn join_expansion(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let expand: Fused = found.operator(graph, "first");
    let depthwise: Fused = found.operator(graph, "second");
    if expand.0.has_residual || expand.0.geometry.outputs != depthwise.0.geometry.inputs {
        return Ok(None);
    }
    Ok(Some(Joined { expand: Some(expand), depthwise, project: None }.replace(graph, found, "second")))
}

fn join_projection(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let Some(block) = found.node(graph, "first").op.as_ref().and_then(Joined::open) else { return Ok(None) };
    let project: Fused = found.operator(graph, "second");
    if block.depthwise.0.has_residual || project.0.geometry.inputs != block.channels() {
        return Ok(None);
    }
    Ok(Some(Joined { project: Some(project), ..block }.replace(graph, found, "first")))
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
        pair(|op| Joined::open(op).is_some(), is_pointwise, join_projection),
    ]
}
