//! Copies a symbol's nodes with changes, and orders them by more than their inputs.

use std::sync::Arc;

use mxide_tensor::{Result, ensure, error};

use super::topology::TopologyNode;
use super::{Entry, NodeData, Symbol, Topology};
use crate::Op;

impl Topology {
    /// Visits each node with its data, already connected to what the earlier nodes became. `visit` returns its outputs.
    pub(super) fn rebuild(&self, mut visit: impl FnMut(usize, NodeData) -> Result<Vec<Entry>>) -> Result<Symbol> {
        let mut copies: Vec<Entry> = Vec::with_capacity(self.value_count());
        for (index, node) in self.nodes.iter().enumerate() {
            let mut data = node.source.data().clone();
            data.inputs = node.inputs.iter().map(|&input| copies[input].clone()).collect();
            data.control_deps =
                node.control_deps.iter().map(|&dep| copies[self.nodes[dep].outputs.start].clone()).collect();
            copies.extend(visit(index, data)?);
        }
        Ok(Symbol { outputs: self.outputs.iter().map(|&output| copies[output].clone()).collect() })
    }
}

impl TopologyNode {
    pub(super) fn entry(&self, index: usize) -> Entry {
        Entry { node: self.source.clone(), index }
    }

    /// The outputs of a new node with this data. A variable stays itself, so that the old graph and the new share it.
    pub(super) fn remake(&self, data: NodeData) -> Vec<Entry> {
        if self.op.is_none() { vec![self.entry(0)] } else { Symbol::of_node(data, self.outputs.len()).outputs }
    }
}

impl Symbol {
    /// The first output of an operator that has one.
    pub(super) fn apply_to(op: &Op, name: &str, inputs: impl Into<Vec<Entry>>) -> Entry {
        Self::applying(op, name, &[Self { outputs: inputs.into() }]).outputs.swap_remove(0)
    }

    /// Makes this symbol's node come after the nodes that give `earlier`'s outputs.
    pub fn add_control_deps(&self, earlier: &Self) -> Result<()> {
        let node = self.sole_node().filter(|node| node.data().op.is_some());
        let node = node.ok_or_else(|| error!("only the outputs of one operator can have control dependencies"))?;
        let is_cycle = Topology::new(earlier)?.nodes.iter().any(|other| Arc::ptr_eq(&other.source, node));
        ensure!(!is_cycle, "the node {:?} would have to come after itself", node.data().name);
        node.data().control_deps.extend_from_slice(&earlier.outputs);
        Ok(())
    }
}
