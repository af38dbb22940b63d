//! A plan's memory layout as numbered blocks, for callers that run a graph themselves.

use mxide_graph::{Graph, StoragePlan};
use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use super::memory::{Layout, Place};

pub fn plan_storage(graph: &Graph) -> Result<StoragePlan> {
    let layout = Layout::new(graph)?;
    let mut plan = StoragePlan { blocks: Vec::new(), block_sizes: layout.slot_sizes.clone() };
    let mut blocks = FxHashMap::default();
    for (index, node) in graph.nodes.iter().enumerate() {
        for value in graph.values_of(index) {
            let Some(op) = &node.op else {
                plan.blocks.push(None);
                continue;
            };
            // A view of an input gets a block too, since inputs have none to share.
            let viewed = op.is_view().then(|| blocks.get(&node.inputs[0]).copied()).flatten();
            let block = match (layout.place(value), viewed) {
                (Place::Slot(block), _) | (_, Some(block)) => block,
                _ => {
                    plan.block_sizes.push(graph.spec(value).bytes());
                    plan.block_sizes.len() - 1
                }
            };
            blocks.insert(value, block);
            plan.blocks.push(Some(block));
        }
    }
    Ok(plan)
}
