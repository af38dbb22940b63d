//! Graphs in which every value's shape and type is known.

mod backward;
mod build;
pub mod builtin;
mod kernel_gradient;
mod layer;
mod parts;

pub use backward::Backward;
pub use kernel_gradient::{BackwardKernel, Saved};
pub use layer::LayerName;
use mxide_tensor::{DType, Result, Shape, Spec, ensure, error};
pub use parts::NodeRange;
use smallvec::SmallVec;

use crate::{Compute, Op};

/// One output of a [`Node`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value {
    pub node: usize,
    pub index: usize,
}

pub type Values = SmallVec<[Value; 2]>;

impl Value {
    /// As the only output of an expansion.
    pub fn alone(self) -> Values {
        Values::from_elem(self, 1)
    }
}

#[derive(Clone)]
pub struct Node {
    /// `None` for an input of the graph.
    pub op: Option<Op>,
    pub name: LayerName,
    pub inputs: Values,
    pub outputs: SmallVec<[Spec; 1]>,
}

/// Nodes come after the nodes that they read, except between a pass's edits and [`Graph::compact`].
#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub numpy: bool,
    /// The one that new nodes get.
    pub layer: LayerName,
}

impl Graph {
    pub fn new(numpy: bool) -> Self {
        Self { numpy, ..Self::default() }
    }

    pub fn spec(&self, value: Value) -> &Spec {
        &self.nodes[value.node].outputs[value.index]
    }

    pub fn specs(&self, values: &[Value]) -> Vec<Spec> {
        values.iter().map(|&value| self.spec(value).clone()).collect()
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.spec(value).shape.clone()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.spec(value).dtype
    }

    pub fn add_input(&mut self, spec: Spec) -> Value {
        let value = self.push(None, &[], [spec])[0];
        self.inputs.push(value);
        value
    }

    /// Adds a node as it is, with outputs that the caller has worked out.
    pub fn add(&mut self, op: Op, inputs: &[Value], outputs: impl IntoIterator<Item = Spec>) -> Values {
        self.push(Some(op), inputs, outputs)
    }

    fn push(&mut self, op: Option<Op>, inputs: &[Value], outputs: impl IntoIterator<Item = Spec>) -> Values {
        let outputs = outputs.into_iter().collect();
        self.nodes.push(Node { op, name: self.layer.clone(), inputs: inputs.into(), outputs });
        self.values_of(self.nodes.len() - 1).collect()
    }

    /// As [`add`](Self::add), but a composite operator is replaced by its definition.
    pub fn add_expanded(&mut self, op: &Op, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let Compute::Composite(composite) = op.compute() else {
            return Ok(self.add(op.clone(), inputs, outputs.iter().cloned()));
        };
        let name = self.layer.clone();
        let mut expand = || {
            let values = composite.expand(self, inputs, outputs)?;
            ensure!(values.len() == outputs.len(), "its expansion has {} outputs", values.len());
            values.iter().zip(outputs).map(|(&value, spec)| self.conform(value, spec)).collect::<Result<_>>()
        };
        expand().map_err(|error| op.blame(error, &name))
    }

    /// Reshapes and casts a value of the right size to a spec.
    pub fn conform(&mut self, value: Value, spec: &Spec) -> Result<Value> {
        let value = self.reshape(value, &spec.shape)?;
        Ok(self.cast(value, spec.dtype))
    }

    /// Copies another graph's nodes into this one, and returns what its outputs become.
    pub fn inline(&mut self, other: &Self, inputs: &[Value]) -> Result<Values> {
        let mut copies: Vec<Values> = vec![Values::new(); other.nodes.len()];
        other.inputs.iter().zip(inputs).for_each(|(input, &value)| copies[input.node].push(value));
        let outer_layer = self.layer.clone();
        for (index, node) in other.nodes.iter().enumerate() {
            if let Some(op) = &node.op {
                let inputs: Values = node.inputs.iter().map(|input| copies[input.node][input.index]).collect();
                self.layer = node.name.clone();
                copies[index] = self.add(op.clone(), &inputs, node.outputs.iter().cloned());
            }
        }
        self.layer = outer_layer;
        let copy = |output: &Value| copies[output.node].get(output.index).copied();
        other.outputs.iter().map(copy).collect::<Option<_>>().ok_or_else(|| error!("a subgraph lacks inputs"))
    }

    pub fn values_of(&self, node: usize) -> impl Iterator<Item = Value> + use<> {
        (0..self.nodes[node].outputs.len()).map(move |index| Value { node, index })
    }

    /// How many inputs of nodes, and outputs of the graph, each node's outputs are.
    pub fn use_counts(&self) -> Vec<SmallVec<[usize; 1]>> {
        let mut counts: Vec<SmallVec<_>> =
            self.nodes.iter().map(|node| SmallVec::from_elem(0, node.outputs.len())).collect();
        for value in self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs) {
            counts[value.node][value.index] += 1;
        }
        counts
    }

    /// Which nodes the outputs depend on.
    pub fn live_nodes(&self) -> Vec<bool> {
        let mut is_live = vec![false; self.nodes.len()];
        let mut stack: Vec<_> = self.outputs.iter().map(|output| output.node).collect();
        while let Some(node) = stack.pop() {
            if !std::mem::replace(&mut is_live[node], true) {
                stack.extend(self.nodes[node].inputs.iter().map(|input| input.node));
            }
        }
        is_live
    }

    /// Some nodes, with all that they read, in their order. One that was added late comes just before its first reader.
    pub fn order_of(&self, is_wanted: &[bool]) -> Vec<usize> {
        let (mut order, mut is_placed) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut stack: Vec<_> = (0..self.nodes.len()).rev().filter(|&node| is_wanted[node]).collect();
        while let Some(&top) = stack.last() {
            let unplaced = self.nodes[top].inputs.iter().filter(|input| !is_placed[input.node]);
            let depth = stack.len();
            stack.extend(unplaced.map(|input| input.node));
            if stack.len() == depth {
                stack.pop();
                if !std::mem::replace(&mut is_placed[top], true) {
                    order.push(top);
                }
            }
        }
        order
    }

    /// Drops the operators that no output depends on, and moves each node that was added late before its first reader.
    pub fn compact(&mut self) {
        let mut is_live = self.live_nodes();
        self.inputs.iter().for_each(|input| is_live[input.node] = true);
        let order = self.order_of(&is_live);
        let mut old: Vec<_> = std::mem::take(&mut self.nodes).into_iter().map(Some).collect();
        let mut moved_to = vec![usize::MAX; old.len()];
        for node in order {
            moved_to[node] = self.nodes.len();
            self.nodes.extend(old[node].take());
        }
        let node_inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        for value in node_inputs.chain(&mut self.inputs).chain(&mut self.outputs) {
            value.node = moved_to[value.node];
        }
    }

    /// Rebuilds the graph node by node. `visit` gets the new graph and the node's new inputs, and returns the node's
    /// new outputs, or `None` to keep it. It may leave out unused outputs at the end.
    pub fn rewrite(
        &mut self,
        mut visit: impl FnMut(&mut Self, usize, &Node, &[Value]) -> Result<Option<Values>>,
    ) -> Result<()> {
        let old = std::mem::replace(self, Self::new(self.numpy));
        let mut copies: Vec<Values> = Vec::with_capacity(old.nodes.len());
        for (index, node) in old.nodes.iter().enumerate() {
            let inputs: Values = node.inputs.iter().map(|input| copies[input.node][input.index]).collect();
            self.layer = node.name.clone();
            let replaced = if node.op.is_some() { visit(self, index, node, &inputs)? } else { None };
            copies.push(replaced.unwrap_or_else(|| self.push(node.op.clone(), &inputs, node.outputs.iter().cloned())));
        }
        let copy = |value: &Value| copies[value.node][value.index];
        (self.inputs, self.outputs) = (old.inputs.iter().map(copy).collect(), old.outputs.iter().map(copy).collect());
        self.compact();
        Ok(())
    }
}
