//! Reverse-mode differentiation.

use mxide_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Backward, Graph, Op, Value};

/// Adds the gradient of one node.
pub type Rule = fn(&Op, &mut Backward) -> Result<()>;

/// Adds nodes for the gradients of the `wanted` values, given pairs of a value and its gradient. `None` stands for
/// zero.
pub fn differentiate(graph: &mut Graph, seeds: &[(Value, Value)], wanted: &[Value]) -> Result<Vec<Option<Value>>> {
    differentiate_by(|op, backward| op.gradient(backward), graph, 0, seeds, wanted)
}

/// As [`differentiate`], through the nodes from `first` on.
pub fn differentiate_by(
    rule: Rule,
    graph: &mut Graph,
    first: usize,
    seeds: &[(Value, Value)],
    wanted: &[Value],
) -> Result<Vec<Option<Value>>> {
    let end = graph.nodes.len();
    let wanted_set: FxHashSet<_> = wanted.iter().copied().collect();
    let mut reads_wanted = vec![false; end - first];
    let leads_to_wanted = |value: &Value, reads_wanted: &[bool]| {
        wanted_set.contains(value) || value.node.checked_sub(first).is_some_and(|node| reads_wanted[node])
    };
    for node in first..end {
        reads_wanted[node - first] = graph.nodes[node].inputs.iter().any(|input| leads_to_wanted(input, &reads_wanted));
    }
    let mut gradients = FxHashMap::default();
    seeds.iter().for_each(|&(value, gradient)| accumulate(graph, &mut gradients, value, gradient));
    for node in (first..end).rev().filter(|node| reads_wanted[node - first]) {
        let Some(op) = graph.nodes[node].op.clone() else { continue };
        let output_gradients: Vec<_> = graph.values_of(node).map(|value| gradients.get(&value).copied()).collect();
        let needs_no_gradient = op.traits().is_loss || op.traits().has_stateful_gradient;
        if output_gradients.iter().all(Option::is_none) && !needs_no_gradient {
            continue;
        }
        let (inputs, name) = (graph.nodes[node].inputs.clone(), graph.nodes[node].name.clone());
        let is_wanted = inputs.iter().map(|input| leads_to_wanted(input, &reads_wanted)).collect();
        graph.layer = name.backward();
        let input_gradients = vec![None; inputs.len()];
        let mut backward = Backward { graph, op: op.clone(), node, output_gradients, is_wanted, input_gradients };
        rule(&op, &mut backward).map_err(|error| op.blame(error, &name))?;
        for (input, gradient) in inputs.into_iter().zip(backward.input_gradients) {
            gradient.inspect(|&gradient| accumulate(graph, &mut gradients, input, gradient));
        }
    }
    Ok(wanted.iter().map(|value| gradients.get(value).copied()).collect())
}

fn accumulate(graph: &mut Graph, gradients: &mut FxHashMap<Value, Value>, value: Value, gradient: Value) {
    let sum = |&earlier: &Value| graph.sum(earlier, gradient, graph.spec(earlier).clone());
    gradients.insert(value, gradients.get(&value).map_or(gradient, sum));
}
