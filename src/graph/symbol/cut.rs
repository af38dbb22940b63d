use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use super::{Entry, Symbol, Topology};

const SCOPE: &str = "__subgraph_name__";

impl Symbol {
    /// Cuts the nodes that are in the first output's scope loose from the rest, as the body of a loop must be. Each
    /// value that came from outside becomes a variable, and is returned once for each use.
    pub fn cut_subgraph(&self) -> Result<Vec<Self>> {
        let topology = Topology::new(self)?;
        let Some(scope) = topology.outputs.first().and_then(|&output| topology.origin(output).0.attr(SCOPE)) else {
            return Ok(Vec::new());
        };
        let is_inside: Vec<_> = topology.nodes.iter().map(|node| node.attr(SCOPE).as_ref() == Some(&scope)).collect();
        let (mut variables, mut outside) = (FxHashMap::<usize, Entry>::default(), Vec::new());
        for (node, _) in topology.nodes.iter().zip(&is_inside).filter(|(_, is_inside)| **is_inside) {
            for (entry, &value) in node.source.data().inputs.iter_mut().zip(&node.inputs) {
                if !is_inside[topology.producers[value]] {
                    let (source, index) = topology.origin(value);
                    let variable = variables
                        .entry(value)
                        .or_insert_with(|| Self::variable(&source.output_name(index)).outputs.remove(0));
                    outside.push(Self { outputs: vec![std::mem::replace(entry, variable.clone())] });
                }
            }
        }
        Ok(outside)
    }
}
