//! Keeps f32 between the layers of a model in 16-bit floats. A CPU computes them in f32, so rounding each result and
//! widening it again would only cost time.

use mxide_kernels::expression::Program;
use mxide_tensor::DType;

use crate::{Compute, Graph, Node, Op, Operands};

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether a node computes in f32 whatever the type of an input is.
fn takes_f32(node: &Node, input: usize) -> bool {
    let Some(op) = node.op.as_ref().filter(|op| op.mutated().is_empty()) else { return false };
    let gives_floats = node.outputs.iter().all(|output| is_narrow(output.dtype) || output.dtype == DType::F32);
    gives_floats
        && match op.compute() {
            Compute::Expression(_) => true,
            Compute::Kernel(kernel) => {
                kernel.operands() == Operands::Floats && (0..node.outputs.len()).all(|at| kernel.seed(at).is_none())
            }
            _ => op.sums_in_f32(input),
        }
}

/// Changes the type of what layers give, and of what follows from that, wherever all readers take f32.
pub fn widen_between_layers(graph: &mut Graph) {
    let mut may_widen = vec![true; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| may_widen[output.node] = false);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        // A view has the type of its input.
        let passes_on = may_widen[index] && node.op.as_ref().is_some_and(|op| op.is_view() && node.inputs.len() == 1);
        for (at, input) in node.inputs.iter().enumerate() {
            may_widen[input.node] &= passes_on || takes_f32(node, at);
        }
    }
    // A cast is there to round, also one that a layer has taken in.
    let is_cast = |node: &Node| {
        let copies = node.op.as_ref().and_then(Op::expression).is_some_and(Program::is_identity);
        copies || node.inputs.first().is_some_and(|&input| graph.dtype(input) != node.outputs[0].dtype)
    };
    let are_casts = Vec::from_iter(graph.nodes.iter().map(is_cast));
    let mut is_widened = vec![false; graph.nodes.len()];
    for (index, node) in graph.nodes.iter_mut().enumerate() {
        let Some(op) = &node.op else { continue };
        let follows_layer = node.inputs.iter().any(|input| is_widened[input.node]);
        let can_give_f32 = op.sums_in_f32(0) || (follows_layer && (op.is_view() || takes_f32(node, 0)));
        if let [output] = &mut node.outputs[..]
            && is_narrow(output.dtype)
            && may_widen[index]
            && can_give_f32
            && !are_casts[index]
        {
            output.dtype = DType::F32;
            is_widened[index] = true;
        }
    }
}
