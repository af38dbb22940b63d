//! The pass PlanMemory.

use mxide_tensor::{Result, error};

use super::NnvmGraph;
use crate::{Graph, Inferred, Topology, Values};

/// Which of a graph's values share memory.
pub struct StoragePlan {
    /// For each value in order, its block, or `None` for an input.
    pub blocks: Vec<Option<usize>>,
    pub block_sizes: Vec<usize>,
}

impl NnvmGraph {
    /// From `shape` and `dtype`, sets `storage_id`, `storage_inplace_index` and the totals, by what `plan` decides.
    pub fn plan_memory(mut self, plan: impl FnOnce(&Graph) -> Result<StoragePlan>) -> Result<Self> {
        let topology = Topology::new(&self.symbol)?;
        topology.check_composed()?;
        let inferred = Inferred { shapes: self.facts(&topology)?, dtypes: self.facts(&topology)? };
        let StoragePlan { blocks, block_sizes } = plan(&node_for_node(&topology, &inferred)?)?;
        let mut in_place = Vec::new();
        for node in &topology.nodes {
            let shared_input = |output: usize| {
                node.inputs.iter().position(|&input| blocks[input].is_some() && blocks[input] == blocks[output])
            };
            in_place.extend(node.outputs.clone().map(shared_input));
        }
        let numbers = |items: Vec<Option<usize>>| -> Vec<i32> {
            items.into_iter().map(|item| item.map_or(-1, |index| index as i32)).collect()
        };
        self.set("storage_id", numbers(blocks));
        self.set("storage_inplace_index", numbers(in_place));
        self.set("storage_allocated_bytes", block_sizes.into_iter().fold(0, usize::saturating_add));
        self.set("storage_num_not_allocated", 0usize);
        Ok(self)
    }
}

/// A typed graph in which nothing is expanded, so that its values are the topology's.
fn node_for_node(topology: &Topology, inferred: &Inferred) -> Result<Graph> {
    let (mut graph, mut values) = (Graph::new(false), Vec::new());
    for node in &topology.nodes {
        let spec = |value| {
            let unknown = || error!("the attributes shape and dtype do not cover the node {:?}", node.name);
            let spec = inferred.spec(value).ok_or_else(unknown)?;
            spec.check().map(|()| spec)
        };
        let specs: Vec<_> = node.outputs.clone().map(spec).collect::<Result<_>>()?;
        let inputs: Values = node.inputs.iter().map(|&input| values[input]).collect();
        graph.layer = crate::LayerName::new(node.name.clone(), node.op.as_ref().map_or("", |op| op.name()));
        match &node.op {
            Some(op) => values.extend(graph.add(op.clone(), &inputs, specs)),
            None => values.extend(specs.into_iter().map(|spec| graph.add_input(spec))),
        }
    }
    graph.outputs = topology.outputs.iter().map(|&output| values[output]).collect();
    Ok(graph)
}
