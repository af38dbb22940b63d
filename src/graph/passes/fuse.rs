//! Joins chains of elementwise operators, so that each chain passes over memory once.

use mxide_kernels::expression::Program;
use mxide_tensor::DType;

use crate::builtin::Expression;
use crate::{Graph, Op, Values};

// Limits that keep a program in the nearest cache, and this pass linear.
const MOST_STEPS: usize = 96;
const MOST_INPUTS: usize = 8;

/// A node's expression, if joining it to a neighbour changes no rounding.
fn fusible(graph: &Graph, node: usize) -> Option<&Program> {
    let node = &graph.nodes[node];
    let program = node.op.as_ref()?.expression().filter(|program| program.result_count() == 1)?;
    let dtype = node.outputs[0].dtype;
    let is_uniform = node.inputs.iter().all(|&input| graph.dtype(input) == dtype);
    (is_uniform && matches!(dtype, DType::F32 | DType::F64)).then_some(program)
}

pub fn fuse_expressions(graph: &mut Graph) {
    graph.compact();
    let mut uses = graph.use_counts();
    for node in 0..graph.nodes.len() {
        while let Some((program, inputs)) = absorb_one(graph, node, &uses) {
            let old_inputs = std::mem::replace(&mut graph.nodes[node].inputs, inputs.clone());
            graph.nodes[node].op = Some(Op::internal("_elementwise", Expression(program)));
            inputs.iter().for_each(|input| uses[input.node][input.index] += 1);
            let mut released = old_inputs;
            while let Some(input) = released.pop() {
                uses[input.node][input.index] -= 1;
                if uses[input.node].iter().all(|&count| count == 0) {
                    released.append(&mut graph.nodes[input.node].inputs);
                }
            }
        }
    }
    graph.compact();
}

/// The node's program and inputs after it takes in a producer that nothing else reads.
fn absorb_one(graph: &Graph, node: usize, uses: &[impl AsRef<[usize]>]) -> Option<(Program, Values)> {
    let (outer, outer_inputs) = (fusible(graph, node)?, &graph.nodes[node].inputs);
    if outer_inputs.len() > MOST_INPUTS {
        return None;
    }
    outer_inputs.iter().find_map(|&link| {
        let (inner, inner_inputs) = (fusible(graph, link.node)?, &graph.nodes[link.node].inputs);
        let is_private = uses[link.node].as_ref()[0] == outer_inputs.iter().filter(|&&input| input == link).count();
        // A smaller producer would be computed again for each element that it is broadcast to.
        let is_as_large = graph.spec(link).shape.size() == graph.nodes[node].outputs[0].shape.size();
        let mut inputs: Values =
            outer_inputs.iter().chain(inner_inputs).copied().filter(|&input| input != link).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let fits = inputs.len() <= MOST_INPUTS && outer.steps().len() + inner.steps().len() <= MOST_STEPS;
        (is_private && is_as_large && fits).then_some(())?;
        let program = Program::trace(inputs.len(), |operands| {
            let operand = |value| inputs.binary_search(value).map(|index| operands[index]);
            let linked = inner.apply(&inner_inputs.iter().flat_map(operand).collect::<Vec<_>>())[0];
            outer.apply(&outer_inputs.iter().map(|input| operand(input).unwrap_or(linked)).collect::<Vec<_>>())
        });
        Some((program, inputs))
    })
}
