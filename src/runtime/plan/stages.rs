//! A backward plan as a few operations instead of one, so that its first gradients travel while it computes the rest.

use mxide_graph::prelude::*;
use rustc_hash::FxHashMap;

use super::Plan;
use crate::overlap::Targets;
use crate::{Array, dispatch};

const STAGES: usize = 4;
/// Smaller gradients are sent, or applied, in less time than more operations would take.
const LEAST_BYTES: usize = 1 << 20;

pub struct Stage {
    plan: Op,
    inputs: Vec<Value>,
    /// It gives these outputs of the whole plan, and then values for later stages.
    finished: Vec<usize>,
    handed_on: Vec<Value>,
}

/// Cuts the graph where equal shares of its outputs' bytes are done.
fn split(graph: &Graph) -> Result<Vec<Stage>> {
    let mut finished_bytes = vec![0; graph.nodes.len()];
    graph.outputs.iter().for_each(|&output| finished_bytes[output.node] += graph.spec(output).bytes());
    let share = finished_bytes.iter().sum::<usize>() / STAGES + 1;
    let mut stage_of = Vec::new();
    let mut so_far = 0;
    for bytes in finished_bytes {
        stage_of.push(so_far / share);
        so_far += bytes;
    }
    let mut last_reader = FxHashMap::default();
    for (node, &stage) in graph.nodes.iter().zip(&stage_of) {
        last_reader.extend(node.inputs.iter().map(|&input| (input, stage)));
    }
    let build = |stage: usize| {
        let nodes = (0..graph.nodes.len()).filter(|&node| stage_of[node] == stage && graph.nodes[node].op.is_some());
        let values = nodes.clone().flat_map(|node| graph.values_of(node));
        let handed_on: Vec<_> = values.filter(|value| last_reader.get(value) > Some(&stage)).collect();
        let finished: Vec<_> =
            (0..graph.outputs.len()).filter(|&at| stage_of[graph.outputs[at].node] == stage).collect();
        let outputs: Vec<_> = finished.iter().map(|&at| graph.outputs[at]).chain(handed_on.iter().copied()).collect();
        let (part, inputs) = graph.extract(nodes, &outputs);
        Ok(Stage { plan: Op::internal("", Plan::new(part)?), inputs, finished, handed_on })
    };
    (0..STAGES).filter(|stage| stage_of.contains(stage)).map(build).collect()
}

/// As [`dispatch`], for a step of a backward pass.
pub fn dispatch_backward(op: &Op, context: Context, inputs: Vec<Array>, targets: &[Array]) -> Result<()> {
    let is_divisible = |plan: &&Plan| {
        let reads_a_target = || {
            let overlaps = Targets::new(targets);
            inputs.iter().any(|input| overlaps.first_sharing(input, |_| true).is_some())
        };
        let is_large =
            targets.len() > STAGES && targets.iter().map(|target| target.spec().bytes()).sum::<usize>() >= LEAST_BYTES;
        is_large && op.mutated().is_empty() && plan.layout.seeds.is_empty() && !reads_a_target()
    };
    let Some(plan) = op.downcast::<Plan>().filter(is_divisible) else {
        return dispatch(op, context, inputs, targets.iter().cloned());
    };
    let mut arrays: FxHashMap<_, _> = plan.graph.inputs.iter().copied().zip(inputs).collect();
    let stages = plan.stages.get_or_init(|| split(&plan.graph)).as_ref().map_err(Clone::clone)?;
    for stage in stages {
        for &value in &stage.handed_on {
            arrays.insert(value, Array::new(plan.graph.spec(value).clone(), context.device)?);
        }
        let handed_on = stage.handed_on.iter().map(|value| arrays[value].clone());
        let outputs = stage.finished.iter().map(|&at| targets[at].clone()).chain(handed_on);
        dispatch(&stage.plan, context.clone(), stage.inputs.iter().map(|value| arrays[value].clone()), outputs)?;
    }
    Ok(())
}
