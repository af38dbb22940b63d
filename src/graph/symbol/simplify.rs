use mxide_tensor::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, NodeData, Symbol, Topology};
use crate::Op;

impl Symbol {
    /// A copy in which nodes that apply one operator to the same inputs are one node. It shares the variables.
    pub fn without_common_expressions(&self) -> Result<Self> {
        let topology = Topology::new(self)?;
        let mut is_written = vec![false; topology.value_count()];
        for node in &topology.nodes {
            node.op
                .iter()
                .flat_map(Op::mutated)
                .filter_map(|&input| node.inputs.get(input))
                .for_each(|&value| is_written[value] = true);
        }
        // For each value, its entry in the copy and the first value that equals it.
        let (mut copies, mut firsts): (Vec<Entry>, Vec<usize>) = (Vec::new(), Vec::new());
        let mut known = FxHashMap::default();
        for node in &topology.nodes {
            let is_pure = |op: &&Op| {
                let traits = op.traits();
                !(traits.is_random || op.is_opaque() || traits.is_loss || !op.subgraphs().is_empty())
            };
            // Inference may give two nodes without inputs different shapes.
            let is_settled = !node.inputs.is_empty() && !node.inputs.iter().any(|&input| is_written[input]);
            let key =
                node.op.as_ref().filter(is_pure).filter(|_| is_settled).and_then(Op::source).map(|(def, attrs)| {
                    (def.names().next(), attrs, node.inputs.iter().map(|&input| firsts[input]).collect::<Vec<_>>())
                });
            let first = key.map_or(node.outputs.start, |key| *known.entry(key).or_insert(node.outputs.start));
            firsts.extend(first..first + node.outputs.len());
            if first != node.outputs.start {
                copies.extend_from_within(first..first + node.outputs.len());
            } else if node.op.is_none() {
                copies.push(Entry { node: node.source.clone(), index: 0 });
            } else {
                let data = NodeData {
                    inputs: node.inputs.iter().map(|&input| copies[input].clone()).collect(),
                    ..node.source.data().clone()
                };
                copies.extend(Self::of_node(data, node.outputs.len()).outputs);
            }
        }
        // An output that merged into an earlier one gets a node of its own, to keep its name.
        let (mut seen, mut outputs) = (FxHashSet::default(), Vec::new());
        for &output in &topology.outputs {
            let mut symbol = Self { outputs: vec![copies[output].clone()] };
            if !seen.insert(firsts[output]) && firsts[output] != output {
                symbol = Self::applying(&Op::named("_copy", &[])?, &topology.origin(output).0.name, &[symbol]);
            }
            outputs.push(symbol);
        }
        Ok(Self::group(&outputs))
    }
}
