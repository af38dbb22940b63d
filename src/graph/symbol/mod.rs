//! The graphs that users build: shared, mutable nodes with names and attributes, but no shapes yet.

mod attrs;
mod compose;
mod cut;
mod edit;
mod gradient;
mod infer;
mod load;
mod nnvm;
mod save;
mod simplify;
mod subgraph;
mod topology;
mod version_2;

use std::sync::{Arc, Mutex, MutexGuard};

pub use gradient::GRADIENT_OPERATOR;
pub use infer::Inferred;
use mxide_tensor::{Result, ensure, error, lock};
pub use nnvm::{NnvmGraph, StoragePlan};
use rustc_hash::FxHashSet;
pub use subgraph::{Subgraph, infer_leading};
pub use topology::{InputKind, Topology, Variable};

use crate::params::plain_attrs;
use crate::{Attrs, Op, OpDef};

/// The MXNet release whose interface and formats these are.
pub const VERSION: i32 = 10901;

#[derive(Clone, Default)]
struct NodeData {
    name: Arc<str>,
    attrs: Attrs,
    /// `None` for a variable.
    op: Option<Op>,
    inputs: Vec<Entry>,
    /// Nodes that come first though this one does not read them.
    control_deps: Vec<Entry>,
}

impl NodeData {
    fn disconnect(&mut self) -> Vec<Entry> {
        self.inputs.append(&mut self.control_deps);
        std::mem::take(&mut self.inputs)
    }
}

struct SymbolNode(Mutex<NodeData>);

impl SymbolNode {
    fn new(data: NodeData) -> Arc<Self> {
        Arc::new(Self(Mutex::new(data)))
    }

    fn data(&self) -> MutexGuard<'_, NodeData> {
        lock(&self.0)
    }
}

impl Drop for SymbolNode {
    /// Without recursion, which a long chain would overflow the stack with.
    fn drop(&mut self) {
        let mut orphans = self.data().disconnect();
        while let Some(entry) = orphans.pop() {
            if let Some(node) = Arc::into_inner(entry.node) {
                orphans.append(&mut node.data().disconnect());
            }
        }
    }
}

/// One output of a node.
#[derive(Clone)]
struct Entry {
    node: Arc<SymbolNode>,
    index: usize,
}

/// Some outputs, and the graph behind them. A clone shares the nodes.
#[derive(Clone, Default)]
pub struct Symbol {
    outputs: Vec<Entry>,
}

impl Symbol {
    pub fn variable(name: &str) -> Self {
        Self::variable_with(name, Attrs::new())
    }

    pub fn variable_with(name: &str, attrs: Attrs) -> Self {
        Self::of_node(NodeData { name: name.into(), attrs, ..NodeData::default() }, 1)
    }

    /// An operator that waits to be [composed](Self::compose) with its inputs.
    pub fn atomic(def: &'static OpDef, attrs: Attrs) -> Result<Self> {
        let attrs =
            attrs.into_iter().map(|(key, value)| Ok((attrs::stored_key(key)?, value))).collect::<Result<Attrs>>()?;
        let attrs = plain_attrs(attrs);
        let op = Op::parse(def, attrs.clone())?;
        let count = op.visible_output_count();
        Ok(Self::of_node(NodeData { attrs, op: Some(op), ..NodeData::default() }, count))
    }

    /// The operator that gives the outputs, with its attributes but without inputs.
    pub fn to_atomic(&self) -> Result<Self> {
        let op = self.sole_node().and_then(|node| node.data().op.clone());
        let source = op.as_ref().and_then(Op::source);
        let (def, attrs) = source.ok_or_else(|| error!("the symbol is not the outputs of one operator"))?;
        Self::atomic(def, attrs.clone())
    }

    /// All the outputs, hidden ones too, of an operator on single-output inputs.
    pub fn applying(op: &Op, name: &str, inputs: &[Self]) -> Self {
        let attrs = op.source().map(|source| source.1.clone()).unwrap_or_default();
        let inputs = Self::group(inputs).outputs;
        let data = NodeData { name: name.into(), attrs, op: Some(op.clone()), inputs, control_deps: Vec::new() };
        Self::of_node(data, op.output_count())
    }

    fn of_node(data: NodeData, outputs: usize) -> Self {
        let node = SymbolNode::new(data);
        Self { outputs: (0..outputs).map(|index| Entry { node: node.clone(), index }).collect() }
    }

    pub fn group(symbols: &[Self]) -> Self {
        Self { outputs: symbols.iter().flat_map(|symbol| symbol.outputs.iter().cloned()).collect() }
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn output(&self, index: usize) -> Result<Self> {
        ensure!(index < self.outputs.len(), Index: "output {index} is out of range: there are {}", self.outputs.len());
        Ok(Self { outputs: vec![self.outputs[index].clone()] })
    }

    pub fn output_names(&self) -> Vec<String> {
        let name = |entry: &Entry| {
            let node = entry.node.data();
            output_name(&node.name, node.op.as_ref(), entry.index)
        };
        self.outputs.iter().map(name).collect()
    }

    /// Every visible output of every node.
    pub fn internals(&self) -> Result<Self> {
        let topology = Topology::new(self)?;
        let outputs = topology.nodes.iter().flat_map(|node| {
            let count = node.op.as_ref().map_or(1, Op::visible_output_count);
            (0..count).map(|index| Entry { node: node.source.clone(), index })
        });
        Ok(Self { outputs: outputs.collect() })
    }

    /// The inputs of the nodes that give the outputs.
    pub fn children(&self) -> Self {
        let mut seen = FxHashSet::default();
        let heads = self.outputs.iter().filter(|entry| seen.insert(Arc::as_ptr(&entry.node)));
        Self { outputs: heads.flat_map(|entry| entry.node.data().inputs.clone()).collect() }
    }

    /// A copy that shares no node with this one.
    pub fn deep_copy(&self) -> Result<Self> {
        self.copy_without(|_| false)
    }

    /// A deep copy in which each output of an operator that `is_skipped` is replaced by the input of the same index.
    /// The symbol's own outputs stay as they are, and so keep their names and types.
    pub fn copy_without(&self, is_skipped: impl Fn(&Op) -> bool) -> Result<Self> {
        let topology = Topology::new(self)?;
        let heads: FxHashSet<_> = topology.outputs.iter().map(|&output| topology.producers[output]).collect();
        topology.rebuild(|index, data| {
            let count = topology.nodes[index].outputs.len();
            let is_left_out = data.op.as_ref().is_some_and(&is_skipped) && data.inputs.len() == count;
            Ok(if is_left_out && !heads.contains(&index) { data.inputs } else { Self::of_node(data, count).outputs })
        })
    }

    /// The node that gives all the outputs, if one does.
    fn sole_node(&self) -> Option<&Arc<SymbolNode>> {
        let first = &self.outputs.first()?.node;
        self.outputs.iter().all(|entry| Arc::ptr_eq(&entry.node, first)).then_some(first)
    }
}

fn output_name(node: &str, op: Option<&Op>, index: usize) -> String {
    op.map_or_else(|| node.into(), |op| joined_name(node, &op.output_names().get(index)))
}

fn joined_name(node: &str, part: &str) -> String {
    if node.is_empty() { part.into() } else { format!("{node}_{part}") }
}
