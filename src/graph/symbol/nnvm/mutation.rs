//! The pass OrderMutation.

use std::sync::Arc;

use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use super::NnvmGraph;
use crate::symbol::Entry;
use crate::{InputKind, Topology};

/// Who has used a variable since it was last written.
#[derive(Default)]
struct Uses {
    writer: Option<Entry>,
    readers: Vec<Entry>,
}

impl NnvmGraph {
    /// Adds the control dependencies that keep the reads and writes of each variable in the order of the nodes.
    pub fn order_mutation(mut self) -> Result<Self> {
        let topology = Topology::new(&self.symbol)?;
        let mut uses: FxHashMap<_, _> =
            topology.variables_of(InputKind::Auxiliary).map(|variable| (variable.value, Uses::default())).collect();
        self.symbol = topology.rebuild(|index, data| {
            let node = &topology.nodes[index];
            let copies = node.remake(data);
            let (Some(op), Some(copy)) = (&node.op, copies.first()) else { return Ok(copies) };
            for (at, input) in node.inputs.iter().enumerate() {
                let Some(uses) = uses.get_mut(input) else { continue };
                let mut earlier: Vec<_> = uses.writer.iter().cloned().collect();
                if op.mutated().contains(&at) {
                    earlier.append(&mut uses.readers);
                    uses.writer = Some(copy.clone());
                } else {
                    uses.readers.push(copy.clone());
                }
                let deps = &mut copy.node.data().control_deps;
                for entry in earlier {
                    if !deps.iter().chain([copy]).any(|known| Arc::ptr_eq(&known.node, &entry.node)) {
                        deps.push(entry);
                    }
                }
            }
            Ok(copies)
        })?;
        Ok(self)
    }
}
