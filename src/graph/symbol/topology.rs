//! A symbol as a flat list, which is what every walk over it uses.

use std::ops::Range;
use std::sync::Arc;

use mxide_tensor::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::{Entry, Symbol, SymbolNode, output_name};
use crate::{Attrs, Op};

/// The most variables and outputs of operators that a graph may have.
const MOST_VALUES: usize = 1 << 22;

pub(super) fn check_size(values: usize) -> Result<()> {
    ensure!(values <= MOST_VALUES, "the graph is too large: {values} values exceed the limit of {MOST_VALUES}");
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputKind {
    Argument,
    /// An input that an operator writes to, such as a running mean.
    Auxiliary,
}

pub struct TopologyNode {
    pub(super) source: Arc<SymbolNode>,
    pub name: Arc<str>,
    /// `None` for a variable.
    pub op: Option<Op>,
    pub inputs: Vec<usize>,
    pub outputs: Range<usize>,
    /// The nodes that come first though this one does not read them.
    pub control_deps: Vec<usize>,
}

impl TopologyNode {
    pub fn attr(&self, key: &str) -> Option<String> {
        self.source.data().attrs.get(key).cloned()
    }

    pub fn attrs(&self) -> Attrs {
        self.source.data().attrs.clone()
    }

    pub fn output_name(&self, index: usize) -> String {
        output_name(&self.name, self.op.as_ref(), index)
    }
}

pub struct Variable {
    pub name: Arc<str>,
    pub kind: InputKind,
    pub node: usize,
    pub value: usize,
}

/// The nodes in depth-first order, inputs first. Their outputs, called values, are numbered in that order too.
pub struct Topology {
    pub nodes: Vec<TopologyNode>,
    pub variables: Vec<Variable>,
    pub outputs: Vec<usize>,
    /// The node that gives each value.
    pub producers: Vec<usize>,
}

/// A node's inputs and its control dependencies.
type Edges = [Vec<Entry>; 2];

impl Topology {
    pub fn new(symbol: &Symbol) -> Result<Self> {
        let mut topology =
            Self { nodes: Vec::new(), variables: Vec::new(), outputs: Vec::new(), producers: Vec::new() };
        // `None` while a node's inputs are being visited.
        let mut placed = FxHashMap::<*const SymbolNode, Option<usize>>::default();
        let mut stack: Vec<(Arc<SymbolNode>, Option<Edges>)> = Vec::new();
        stack.extend(symbol.outputs.iter().rev().map(|entry| (entry.node.clone(), None)));
        while let Some((node, visited_inputs)) = stack.pop() {
            let key = Arc::as_ptr(&node);
            match (visited_inputs, placed.get(&key)) {
                (Some([inputs, control_deps]), _) => {
                    let inputs = topology.values_of(&inputs, &placed)?;
                    let control_deps = topology.values_of(&control_deps, &placed)?;
                    placed.insert(key, Some(topology.nodes.len()));
                    topology.push(node, inputs, &control_deps);
                    check_size(topology.value_count())?;
                }
                (None, Some(Some(_))) => {}
                (None, Some(None)) => bail!("the graph has a cycle through {:?}", node.data().name),
                (None, None) => {
                    placed.insert(key, None);
                    let data = node.data();
                    let inputs = [data.inputs.clone(), data.control_deps.clone()];
                    drop(data);
                    let unvisited: Vec<_> =
                        inputs.iter().flatten().rev().map(|entry| (entry.node.clone(), None)).collect();
                    stack.push((node, Some(inputs)));
                    stack.extend(unvisited);
                }
            }
        }
        topology.outputs = topology.values_of(&symbol.outputs, &placed)?;
        Ok(topology)
    }

    fn values_of(&self, entries: &[Entry], placed: &FxHashMap<*const SymbolNode, Option<usize>>) -> Result<Vec<usize>> {
        let value = |entry: &Entry| {
            let node = &self.nodes[placed[&Arc::as_ptr(&entry.node)].expect("inputs are placed first")];
            ensure!(entry.index < node.outputs.len(), "node {:?} has no output {}", node.name, entry.index);
            Ok(node.outputs.start + entry.index)
        };
        entries.iter().map(value).collect()
    }

    fn push(&mut self, source: Arc<SymbolNode>, inputs: Vec<usize>, awaited_values: &[usize]) {
        let data = source.data();
        let (name, op, first) = (data.name.clone(), data.op.clone(), self.value_count());
        drop(data);
        if op.is_none() {
            self.variables.push(Variable {
                name: name.clone(),
                kind: InputKind::Argument,
                node: self.nodes.len(),
                value: first,
            });
        }
        for value in op.iter().flat_map(Op::mutated).filter_map(|&input| inputs.get(input)) {
            if let Ok(variable) = self.variables.binary_search_by_key(value, |variable| variable.value) {
                self.variables[variable].kind = InputKind::Auxiliary;
            }
        }
        let outputs = first..first + op.as_ref().map_or(1, Op::output_count);
        self.producers.resize(outputs.end, self.nodes.len());
        let control_deps = awaited_values.iter().map(|&value| self.producers[value]).collect();
        self.nodes.push(TopologyNode { source, name, op, inputs, outputs, control_deps });
    }

    pub fn value_count(&self) -> usize {
        self.producers.len()
    }

    /// The node that gives a value, and which of its outputs that is.
    pub fn origin(&self, value: usize) -> (&TopologyNode, usize) {
        let node = &self.nodes[self.producers[value]];
        (node, value - node.outputs.start)
    }

    pub fn variables_of(&self, kind: InputKind) -> impl Iterator<Item = &Variable> + Clone {
        self.variables.iter().filter(move |variable| variable.kind == kind)
    }

    /// A variable as a symbol that shares its node.
    pub fn symbol_of(&self, variable: &Variable) -> Symbol {
        Symbol { outputs: vec![Entry { node: self.nodes[variable.node].source.clone(), index: 0 }] }
    }

    /// Completes a device for each node. One that has none follows its first placed input, or else a reader.
    pub fn spread<D: Copy>(&self, mut devices: Vec<Option<D>>) -> Vec<Option<D>> {
        for (index, node) in self.nodes.iter().enumerate() {
            let of_inputs = node.inputs.iter().find_map(|&input| devices[self.producers[input]]);
            devices[index] = devices[index].or(of_inputs);
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            for producer in node.inputs.iter().map(|&input| self.producers[input]) {
                devices[producer] = devices[producer].or(devices[index]);
            }
        }
        devices
    }

    /// Fails if an operator lacks inputs, as one does until it is composed.
    pub fn check_composed(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| match &node.op {
            Some(op) if op.input_count() != node.inputs.len() => {
                let error =
                    mxide_tensor::error!("it takes the inputs {}, but has {}", op.input_names(), node.inputs.len());
                Err(op.blame(error, &node.name))
            }
            _ => Ok(()),
        })
    }
}
