//! Adds a value that is mostly zeros, as the gradient of a slice or a lookup is, straight to its part of a sum.

use std::collections::BTreeMap;

use mxide_kernels::expression::{Binary, Step};
use mxide_tensor::Result;

use crate::builtin::Reshape;
use crate::{Graph, Node, Op, Value};

fn is_sum(graph: &Graph, node: &Node) -> bool {
    let steps = node.op.as_ref().and_then(Op::expression).map(|program| program.steps());
    let is_addition = matches!(steps, Some([Step::Input(0), Step::Input(1), Step::Binary(Binary::Add, 0, 1)]));
    is_addition && node.outputs.len() == 1 && node.inputs.iter().all(|&input| *graph.spec(input) == node.outputs[0])
}

/// Moves each such sum, among the nodes from `first` on, into the node that gives its term. The sum becomes a view.
pub fn add_in_place(graph: &mut Graph, first: usize) -> Result<()> {
    let can_add = |node: &Node| node.op.as_ref().is_some_and(|op| (0..node.outputs.len()).any(|at| op.can_add(at)));
    if !graph.nodes[first..].iter().any(can_add) {
        return Ok(());
    }
    let uses = graph.use_counts();
    let is_private = |value: Value| value.node >= first && uses[value.node][value.index] == 1;
    // For each output that will be added, what to.
    let mut sums = BTreeMap::<Value, Value>::new();
    for index in first..graph.nodes.len() {
        if !is_sum(graph, &graph.nodes[index]) {
            continue;
        }
        let (left, right) = (graph.nodes[index].inputs[0], graph.nodes[index].inputs[1]);
        for (sum, term) in [(left, right), (right, left)] {
            let mut source = term;
            while is_private(source) && graph.nodes[source.node].op.as_ref().is_some_and(Op::is_view) {
                source = graph.nodes[source.node].inputs[0];
            }
            let is_addable = graph.nodes[source.node].op.as_ref().is_some_and(|op| op.can_add(source.index));
            let is_ready = sum.node < source.node || graph.nodes[sum.node].op.is_none();
            if is_private(source) && is_addable && is_ready && !sums.contains_key(&source) {
                sums.insert(source, sum);
                graph.nodes[index].op = Some(Op::internal("_reshape", Reshape));
                graph.nodes[index].inputs = term.alone();
                break;
            }
        }
    }
    let sums = Vec::from_iter(sums);
    for of_node in sums.chunk_by(|a, b| a.0.node == b.0.node) {
        let node = &mut graph.nodes[of_node[0].0.node];
        let mut is_added = vec![false; node.outputs.len()];
        for &(output, sum) in of_node {
            is_added[output.index] = true;
            node.inputs.push(sum);
        }
        node.op = node.op.as_ref().map(|op| op.require_kernel()?.adding(&is_added)).transpose()?;
    }
    Ok(())
}
