//! Which of an operator's arrays its gradient reads, so that a record of the call need not keep the others.

use mxide_tensor::{Result, Spec};
use rustc_hash::FxHashSet;

use super::differentiate;
use crate::{Graph, Op, Value};

/// One call of an operator.
#[derive(Clone, PartialEq)]
pub struct Call {
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    /// For each input, whether its gradient might be asked for.
    pub may_be_wanted: Vec<bool>,
    pub numpy: bool,
}

/// A flag for each input, and then for each output. It asks the gradient's own rule, so the two cannot disagree.
pub fn read_by_gradient(op: &Op, call: &Call) -> Result<Vec<bool>> {
    let mut graph = Graph::new(call.numpy);
    let inputs: Vec<_> = call.inputs.iter().map(|spec| graph.add_input(spec.clone())).collect();
    let outputs = graph.add(op.clone(), &inputs, call.outputs.iter().cloned());
    let seeds: Vec<_> = outputs.iter().map(|&output| (output, graph.add_input(graph.spec(output).clone()))).collect();
    let wanted: Vec<_> = inputs.iter().zip(&call.may_be_wanted).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
    let first_added = graph.nodes.len();
    // A rule may take another way when the hidden outputs have no gradient.
    for seeded in [op.visible_output_count(), seeds.len()] {
        let gradients = differentiate(&mut graph, &seeds[..seeded], &wanted)?;
        graph.outputs.extend(gradients.into_iter().flatten());
    }

    let is_live = graph.live_nodes();
    let added = graph.nodes.iter().zip(is_live).skip(first_added).filter(|pair| pair.1);
    let read: FxHashSet<Value> = added.flat_map(|(node, _)| &node.inputs).chain(&graph.outputs).copied().collect();
    Ok(inputs.iter().chain(&outputs).map(|value| read.contains(value)).collect())
}
