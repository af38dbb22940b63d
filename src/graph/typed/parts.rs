//! Graphs made of a symbol's nodes, or of some nodes of another graph.

use std::ops::Range;

use mxide_tensor::{Result, Spec};
use rustc_hash::FxHashMap;

use super::{Graph, LayerName, Value, Values};
use crate::passes::expand_composites;
use crate::{Inferred, Op, Symbol, Topology};

/// Neighbouring nodes of a [`Topology`], without its variables.
#[derive(Clone)]
pub struct NodeRange {
    pub nodes: Range<usize>,
    /// All the values that they read from elsewhere.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl NodeRange {
    pub fn whole(topology: &Topology) -> Self {
        let inputs = topology.variables.iter().map(|variable| variable.value).collect();
        Self { nodes: 0..topology.nodes.len(), inputs, outputs: topology.outputs.clone() }
    }

    /// Its graph for inputs of these specs. What could not be `inferred` beforehand follows from those.
    pub fn to_graph(&self, topology: &Topology, inputs: &[Spec], inferred: &Inferred, numpy: bool) -> Result<Graph> {
        let mut graph = Graph::new(numpy);
        let mut values = FxHashMap::default();
        let mut is_as_inferred = true;
        for (&input, spec) in self.inputs.iter().zip(inputs) {
            is_as_inferred &= inferred.spec(input).as_ref() == Some(spec);
            values.insert(input, graph.add_input(spec.clone()));
        }
        for node in &topology.nodes[self.nodes.clone()] {
            let Some(op) = &node.op else { continue };
            let inputs: Values = node.inputs.iter().map(|input| values[input]).collect();
            let known: Vec<_> = node.outputs.clone().map(|value| inferred.spec(value)).collect();
            let specs: Vec<_> = if is_as_inferred && known.iter().all(Option::is_some) {
                known.into_iter().flatten().collect()
            } else {
                let inputs = inputs.iter().map(|&input| graph.spec(input));
                let specs = op.infer_outputs(inputs, |output| known[output].as_ref(), numpy);
                specs.map_err(|error| op.blame(error, &node.name))?.into_vec()
            };
            specs.iter().try_for_each(Spec::check).map_err(|error| error.within(&node.name))?;
            graph.layer = LayerName::new(node.name.clone(), op.name());
            graph.layer.is_mirrored =
                matches!(node.attr("__force_mirroring__").as_deref(), Some("True" | "true" | "1"));
            values.extend(node.outputs.clone().zip(graph.add(op.clone(), &inputs, specs)));
        }
        graph.outputs = self.outputs.iter().map(|output| values[output]).collect();
        Ok(graph)
    }

    /// New nodes that apply it to other symbols.
    pub fn to_symbol(&self, topology: &Topology, inputs: &[Symbol]) -> Result<Symbol> {
        let mut values: FxHashMap<_, _> = self.inputs.iter().copied().zip(inputs.iter().cloned()).collect();
        for node in &topology.nodes[self.nodes.clone()] {
            let Some(op) = &node.op else { continue };
            let inputs: Vec<_> = node.inputs.iter().map(|input| values[input].clone()).collect();
            let applied = Symbol::applying(op, &node.name, &inputs);
            for (index, value) in node.outputs.clone().enumerate() {
                values.insert(value, applied.output(index)?);
            }
        }
        Ok(Symbol::group(&self.outputs.iter().map(|output| values[output].clone()).collect::<Vec<_>>()))
    }
}

impl Graph {
    /// A symbol's expanded graph, with an input for each variable, unless it has an opaque node or an unknown spec.
    pub fn from_topology(topology: &Topology, inferred: &Inferred, numpy: bool) -> Result<Option<Self>> {
        let is_known = (0..topology.value_count()).all(|value| inferred.spec(value).is_some());
        if !is_known || topology.nodes.iter().flat_map(|node| &node.op).any(Op::is_opaque) {
            return Ok(None);
        }
        let whole = NodeRange::whole(topology);
        let inputs: Vec<_> = whole.inputs.iter().filter_map(|&input| inferred.spec(input)).collect();
        let mut graph = whole.to_graph(topology, &inputs, inferred, numpy)?;
        expand_composites(&mut graph)?;
        Ok(Some(graph))
    }

    /// Some operators as a graph of their own, and the values of this graph that are its inputs. Each of `nodes` comes after those that it reads.
    pub fn extract(&self, nodes: impl IntoIterator<Item = usize>, outputs: &[Value]) -> (Self, Vec<Value>) {
        let mut extract = Extract { graph: Self::new(self.numpy), copies: FxHashMap::default(), inputs: Vec::new() };
        for index in nodes {
            let node = &self.nodes[index];
            let Some(op) = &node.op else { continue };
            let inputs: Values = node.inputs.iter().map(|&input| extract.copy_of(self, input)).collect();
            extract.graph.layer = node.name.clone();
            let copies = extract.graph.add(op.clone(), &inputs, node.outputs.iter().cloned());
            extract.copies.extend(self.values_of(index).zip(copies));
        }
        extract.graph.outputs = outputs.iter().map(|&output| extract.copy_of(self, output)).collect();
        (extract.graph, extract.inputs)
    }
}

struct Extract {
    graph: Graph,
    copies: FxHashMap<Value, Value>,
    inputs: Vec<Value>,
}

impl Extract {
    /// A value that no extracted node gives becomes an input.
    fn copy_of(&mut self, source: &Graph, value: Value) -> Value {
        *self.copies.entry(value).or_insert_with(|| {
            self.inputs.push(value);
            self.graph.add_input(source.spec(value).clone())
        })
    }
}
