//! Joins a large depthwise convolution with the pointwise ones before and after it.

use mxide_graph::prelude::*;
use mxide_kernels::convolution::{Convolution, Separable};

use crate::fusion::Fused;

pub fn join_separable_convolutions(graph: &mut Graph) -> Result<()> {
    let sole_readers = graph.sole_readers();
    for middle in 0..graph.nodes.len() {
        let fused = |node: usize| graph.nodes[node].op.as_ref()?.downcast::<Fused>().copied();
        let Some(depthwise) = fused(middle).filter(|fused| fused.geometry.is_worth_separating()) else { continue };
        let is_link = |from: usize, to: usize| {
            let is_plain = fused(from).is_some_and(|from| !from.has_residual);
            is_plain && sole_readers[from] == Some(to) && graph.nodes[to].inputs[0].node == from
        };
        let pointwise = |node: usize| fused(node).map(|fused| fused.geometry).filter(Convolution::is_pointwise);
        // A dense layer counts as pointwise too, but may take a whole image for one pixel.
        let channels = depthwise.geometry.inputs;
        let before = Some(graph.nodes[middle].inputs[0].node)
            .filter(|&node| pointwise(node).is_some_and(|layer| layer.outputs == channels) && is_link(node, middle));
        let after = sole_readers[middle]
            .filter(|&node| pointwise(node).is_some_and(|layer| layer.inputs == channels) && is_link(middle, node));
        let members: Vec<_> = [before, Some(middle), after].into_iter().flatten().collect();
        if members.len() == 1 {
            continue;
        }
        let joined = Joined { expand: before.and_then(fused), depthwise, project: after.and_then(fused) };
        let parameters = members.iter().flat_map(|&member| graph.nodes[member].inputs[1..].iter().copied());
        let inputs = std::iter::once(graph.nodes[members[0]].inputs[0]).chain(parameters).collect();
        let (name, last) = (graph.nodes[middle].name.clone(), after.unwrap_or(middle));
        let node = &mut graph.nodes[last];
        (node.op, node.inputs, node.name) = (Some(Op::internal("_separable_convolution", joined)), inputs, name);
    }
    Ok(())
}

/// Reads the data, and then the other inputs of each of its layers.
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
        let mut parameters = &inputs[1..];
        let mut take = |fused: Fused| fused.take_layer(&mut parameters);
        let (expand, depthwise) = (self.expand.map(&mut take), take(self.depthwise));
        Separable { expand, depthwise, project: self.project.map(take) }.forward(inputs[0].data(), outputs[0].data())
    }
}
