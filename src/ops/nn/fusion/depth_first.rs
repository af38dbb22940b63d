//! Joins layers that would hand a large image from one to the next, so that they are tiled depth-first.

use mxide_graph::fusion::{self, Found, Fusion, Target, any, op_where};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::{Stage, StageShape, depth_first, is_worth_tiling};
use mxide_kernels::pooling::Pooling;

use super::cpu::PlannedLayer;
use crate::pooling::NhwcPooling;

#[derive(Clone)]
enum Link {
    Layer(PlannedLayer),
    Pooling(Pooling),
}

impl Link {
    fn shape(&self) -> Option<StageShape> {
        match self {
            Self::Layer(layer) => StageShape::of_convolution(&layer.plan),
            Self::Pooling(pooling) => StageShape::of_pooling(pooling),
        }
    }
}

/// Reads the data, and then the other inputs of each of its layers.
struct Chain(Vec<Link>);

impl GivenOutputs for Chain {}

impl Operator for Chain {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Chain {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let mut stages = Vec::new();
        // No layer reads its first input here, so its inputs start with the last of the layer before.
        let mut rest = inputs;
        for link in &self.0 {
            stages.push(match link {
                Link::Layer(layer) => {
                    let (prepared, epilogue) = layer.prepare(rest)?;
                    rest = &rest[layer.input_count - 1..];
                    Stage::Convolution(prepared, epilogue)
                }
                Link::Pooling(pooling) => Stage::Pooling(*pooling),
            });
        }
        depth_first(&stages, inputs[0].data(), outputs[0].data())
    }

    fn operands(&self) -> Operands {
        Operands::Any
    }
}

fn links_of(op: &Op) -> Option<Vec<Link>> {
    let of_layer = || op.downcast().map(|layer: &PlannedLayer| Link::Layer(layer.clone()));
    let of_pooling = || op.downcast().map(|pooling: &NhwcPooling| Link::Pooling(pooling.0));
    op.downcast().map(|Chain(links)| links.clone()).or_else(|| Some(vec![of_layer().or_else(of_pooling)?]))
}

fn joined(graph: &mut Graph, found: &Found) -> Option<Value> {
    let [first, second] = ["first", "second"].map(|name| found.node(graph, name));
    let (mut links, later) = (links_of(first.op.as_ref()?)?, links_of(second.op.as_ref()?)?);
    let [last] = <[Link; 1]>::try_from(later).ok()?;
    links.push(last);
    let shapes: Vec<_> = links.iter().map(Link::shape).collect::<Option<_>>()?;
    let inputs = [&first.inputs[..], &second.inputs[1..]].concat();
    graph.layer = first.name;
    is_worth_tiling(&shapes).then(|| graph.add_one("_depth_first", Chain(links), &inputs, second.outputs[0].clone()))
}

pub fn fusions() -> Vec<Fusion> {
    let link = |input| op_where(|op| links_of(op).is_some(), [input]).of_type(DType::F32);
    let pattern = link(link(any("data").of_type(DType::F32)).named("first")).named("second");
    let replace = |graph: &mut Graph, found: &Found| Ok(joined(graph, found));
    vec![Fusion { stage: fusion::Stage::Lowered, serves: Target::is_cpu_inference, pattern, replace }]
}
