//! Finds a symbol's opaque nodes, and the segments between them.
//!
//! The nodes stay in their order, which decides what random numbers each gets and when a state changes.

use std::ops::Range;

use mxide_graph::{Compute, NodeRange, Topology};
use rustc_hash::FxHashSet;

use super::{Grain, Typed};

pub enum Piece {
    Opaque(NodeRange),
    Segment(NodeRange),
}

pub fn into_pieces(typed: &Typed, grain: Grain) -> Vec<Piece> {
    let topology = &*typed.topology;
    let is_opaque = match grain {
        Grain::Segments => opaque_nodes(typed),
        Grain::Nodes => vec![true; topology.nodes.len()],
    };
    let mut runs: Vec<Range<usize>> = Vec::new();
    for node in (0..topology.nodes.len()).filter(|&node| topology.nodes[node].op.is_some()) {
        let can_join = |run: &&mut Range<usize>| {
            !is_opaque[run.start] && !is_opaque[node] && typed.device_of(run.start) == typed.device_of(node)
        };
        match runs.last_mut().filter(can_join) {
            Some(run) => run.end = node + 1,
            None => runs.push(node..node + 1),
        }
    }
    let last_readers = last_readers(topology);
    let piece = |nodes: Range<usize>| {
        if !is_opaque[nodes.start] {
            return Piece::Segment(segment(topology, nodes, &last_readers));
        }
        let node = &topology.nodes[nodes.start];
        Piece::Opaque(NodeRange { inputs: node.inputs.clone(), outputs: node.outputs.clone().collect(), nodes })
    };
    runs.into_iter().map(piece).collect()
}

fn opaque_nodes(typed: &Typed) -> Vec<bool> {
    let Typed { topology, inferred, .. } = typed;
    // The values that may be sparse, or whose gradient is. A plan would make either dense.
    let mut is_sparse: Vec<_> = typed.formats.iter().map(|format| format.is_sparse()).collect();
    for (variable, input) in topology.variables.iter().zip(&typed.inputs) {
        is_sparse[variable.value] |= input.has_sparse_gradient;
    }
    let mut is_opaque = vec![false; topology.nodes.len()];
    for (index, node) in topology.nodes.iter().enumerate() {
        let Some(op) = &node.op else { continue };
        let is_inferred = node.outputs.clone().all(|output| inferred.spec(output).is_some());
        let reads_sparse = node.inputs.iter().any(|&input| is_sparse[input]);
        let needs_the_runtime = match op.compute() {
            Compute::Opaque(_) => true,
            Compute::Dynamic(_) => !is_inferred,
            _ => false,
        };
        is_opaque[index] = needs_the_runtime || reads_sparse || op.traits().makes_sparse;
        // The formats of these outputs show only when it runs.
        if (reads_sparse || op.traits().makes_sparse) && (op.is_opaque() || !is_inferred) {
            is_sparse[node.outputs.clone()].fill(true);
        }
    }
    is_opaque
}

/// For each value, the last node that reads it. The symbol's outputs are read after all nodes.
fn last_readers(topology: &Topology) -> Vec<usize> {
    let mut readers = vec![0; topology.value_count()];
    for (index, node) in topology.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|&input| readers[input] = index);
    }
    topology.outputs.iter().for_each(|&output| readers[output] = usize::MAX);
    readers
}

fn segment(topology: &Topology, nodes: Range<usize>, last_readers: &[usize]) -> NodeRange {
    let mut part = NodeRange { nodes: nodes.clone(), inputs: Vec::new(), outputs: Vec::new() };
    let mut available = FxHashSet::default();
    for node in topology.nodes[nodes.clone()].iter().filter(|node| node.op.is_some()) {
        for &input in &node.inputs {
            let is_new = available.insert(input);
            if is_new {
                part.inputs.push(input);
            }
        }
        available.extend(node.outputs.clone());
        part.outputs.extend(node.outputs.clone().filter(|&output| last_readers[output] >= nodes.end));
    }
    part
}
