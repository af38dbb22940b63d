//! The gradient of a call on images is one call too, so that it finds its arrays NHWC and leaves its results so.

use std::sync::Arc;

use mxide_graph::passes::{Call, Checkpoints, GradientOp, split_off_gradient};
use mxide_graph::prelude::*;

use crate::nhwc::has_large_image;
use crate::plan::mutated_inputs;

/// A graph as a composite operator.
struct Inlined {
    graph: Graph,
    mutated: Vec<usize>,
}

impl Signature for Inlined {
    fn outputs(&self) -> Names {
        Names::outputs(self.graph.outputs.len())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.mutated.clone()
    }
}

impl Operator for Inlined {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Inlined {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        graph.inline(&self.graph, inputs)
    }
}

/// The rule for the nodes of a recorded computation on the CPU.
pub fn gradient(op: &Op, g: &mut Backward) -> Result<()> {
    let inputs = g.inputs();
    let outputs: Values = (0..g.output_count()).map(|output| g.output(output)).collect();
    if op.source().is_none() || !has_large_image(inputs.iter().take(1).chain(&outputs).map(|&value| g.spec(value))) {
        return op.gradient(g);
    }
    let may_be_wanted = (0..inputs.len()).map(|input| g.wants(input)).collect();
    let call = Call { inputs: g.specs(&inputs), outputs: g.specs(&outputs), may_be_wanted, numpy: g.numpy };
    let has_gradient = (0..outputs.len()).map(|output| g.has_grad(output)).collect();
    let as_one =
        |(call, has_gradient): &(Call, Vec<bool>)| Ok(as_one_operator(op, call, has_gradient).ok().map(Arc::new));
    match op.gradient_ops().get_or_make((call, has_gradient), as_one)? {
        Some(gradient) => gradient.apply(g),
        None => op.gradient(g),
    }
}

/// Fails where the operator's own rule does, or serves better.
fn as_one_operator(op: &Op, call: &Call, has_gradient: &[bool]) -> Result<GradientOp> {
    let knows_layouts = op.is_composite() || op.expression().is_some() || op.nhwc_twin(&call.inputs).is_some();
    ensure!(knows_layouts && !op.traits().is_random, "it has one layout");
    let mut forward = Graph::new(call.numpy);
    let inputs: Vec<_> = call.inputs.iter().map(|spec| forward.add_input(spec.clone())).collect();
    // The operator keeps the result, which must not keep the operator.
    forward.outputs = forward.add(op.parsed_again()?, &inputs, call.outputs.iter().cloned()).to_vec();
    split_off_gradient(&mut forward, has_gradient, &call.may_be_wanted, Checkpoints::AsMarked, |graph| {
        let is_plain = |op: &Op| !op.is_opaque() && !op.traits().makes_sparse && !op.can_add(0);
        ensure!(graph.nodes.iter().flat_map(|node| &node.op).all(is_plain), "its nodes must be steps of their own");
        let is_computed = |&(mut value): &Value| {
            while graph.nodes[value.node].op.as_ref().is_some_and(Op::is_view) {
                value = graph.nodes[value.node].inputs[0];
            }
            graph.nodes[value.node].op.is_some()
        };
        ensure!(!graph.outputs.is_empty() && graph.outputs.iter().all(is_computed), "a plan would copy a gradient");
        Ok(Op::internal(op.name(), Inlined { mutated: mutated_inputs(&graph)?, graph }))
    })
}
