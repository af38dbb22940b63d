//! Gradient checkpointing: which results a backward pass computes again, so that the forward pass need not keep them.

use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use crate::{Graph, Node, Value, Values};

/// The most parts that a graph is cut into.
const MOST_SEGMENTS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checkpoints {
    /// All but the nodes with `force_mirroring`.
    AsMarked,
    /// Of those, the ones that make the peak of memory lowest.
    Fewest,
}

impl Checkpoints {
    pub fn from_environment() -> Self {
        let setting = std::env::var("MXNET_BACKWARD_DO_MIRROR").unwrap_or_default();
        if matches!(setting.as_str(), "" | "0" | "false" | "False") { Self::AsMarked } else { Self::Fewest }
    }

    /// For each of the forward nodes, whether it runs again. `saved` are the values that would be kept if none did.
    pub(super) fn recomputed(self, forward: &Graph, saved: &[Value]) -> Vec<bool> {
        let mut is_recomputed: Vec<_> = forward.nodes.iter().map(|node| node.name.is_mirrored).collect();
        if self == Self::Fewest {
            let cuts = Cuts::new(forward, saved);
            let kept = cuts.values_across(&cuts.best());
            is_recomputed.iter_mut().zip(kept).for_each(|(is_recomputed, is_kept)| *is_recomputed |= !is_kept);
        }
        is_recomputed
    }
}

/// The places where a graph may be cut into segments, each of which is computed again as a whole.
struct Cuts {
    /// For each node: the bytes that a backward pass reads of it, the bytes that are alive after it, and its last reader.
    saved: Vec<usize>,
    crossing: Vec<usize>,
    last_readers: Vec<usize>,
}

impl Cuts {
    fn new(graph: &Graph, saved_values: &[Value]) -> Self {
        let count = graph.nodes.len();
        let mut last_readers: Vec<_> = (0..count).collect();
        // A view is made again, so it is what the view shows that has to last.
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            let until = if is_view(node) { last_readers[index] } else { index };
            node.inputs.iter().for_each(|input| last_readers[input.node] = last_readers[input.node].max(until));
        }
        let mut saved = vec![0; count];
        saved_values.iter().for_each(|&value| saved[value.node] += graph.spec(value).bytes());
        let (mut crossing, mut ending, mut alive) = (Vec::new(), vec![0; count], 0);
        for (index, node) in graph.nodes.iter().enumerate() {
            let has_bytes = node.op.is_some() && !is_view(node);
            let bytes = if has_bytes { node.outputs.iter().map(|output| output.bytes()).sum() } else { 0 };
            ending[last_readers[index]] += bytes;
            alive = alive + bytes - ending[index];
            crossing.push(alive);
        }
        Self { saved, crossing, last_readers }
    }

    /// The nodes after which to cut so that no segment saves much more than `budget`, and the peak that this gives.
    fn within(&self, budget: usize) -> (Vec<usize>, usize) {
        let (mut cuts, mut largest) = (Vec::new(), 0);
        let mut start = 0;
        while start < self.saved.len() {
            // Of the places that fill half the budget or more, the last of those that keep the least.
            let (mut filled, mut best) = (0, None::<(usize, usize)>);
            let mut end = start;
            while end < self.saved.len() && (best.is_none() || filled + self.saved[end] <= budget) {
                filled += self.saved[end];
                if 2 * filled >= budget && best.is_none_or(|(place, _)| self.crossing[end] <= self.crossing[place]) {
                    best = Some((end, filled));
                }
                end += 1;
            }
            let (place, bytes) = best.filter(|_| end < self.saved.len()).unwrap_or((end - 1, filled));
            cuts.push(place);
            largest = largest.max(bytes);
            start = place + 1;
        }
        let kept: usize = cuts.iter().map(|&place| self.crossing[place]).sum();
        (cuts, kept + largest)
    }

    fn best(&self) -> Vec<usize> {
        let total: usize = self.saved.iter().sum();
        let choices = (1..=MOST_SEGMENTS).map(|segments| self.within(total / segments + 1));
        choices.min_by_key(|choice| choice.1).map(|choice| choice.0).unwrap_or_default()
    }

    /// For each node, whether a later segment reads it.
    fn values_across(&self, cuts: &[usize]) -> Vec<bool> {
        let segment_of = |node: usize| cuts.partition_point(|&place| place < node);
        self.last_readers.iter().enumerate().map(|(node, &reader)| segment_of(node) != segment_of(reader)).collect()
    }
}

fn is_view(node: &Node) -> bool {
    node.op.as_ref().is_some_and(|op| op.is_view())
}

/// Has the nodes after the forward ones read copies of the flagged nodes, which are added at the end.
///
/// Nothing is drawn again, and no state changes twice: the results of such nodes are kept, unless they have another way.
pub(super) fn read_copies(graph: &mut Graph, is_recomputed: &[bool]) -> Result<()> {
    let (forward_count, end) = (is_recomputed.len(), graph.nodes.len());
    let mut copies = FxHashMap::<Value, Value>::default();
    for (index, &is_recomputed) in is_recomputed.iter().enumerate() {
        let node = graph.nodes[index].clone();
        let Some(op) = node.op.as_ref().filter(|op| is_recomputed || op.is_view()) else { continue };
        let inputs: Values = node.inputs.iter().map(|input| *copies.get(input).unwrap_or(input)).collect();
        let outputs: Values = graph.values_of(index).collect();
        graph.layer = node.name.clone();
        let has_effects = op.traits().is_random || !op.mutated().is_empty();
        if has_effects {
            copies.extend(op.recompute(graph, &inputs, &outputs)?.map(|copy| (outputs[0], copy)));
        } else if !op.is_view() || inputs != node.inputs {
            copies.extend(outputs.into_iter().zip(graph.add(op.clone(), &inputs, node.outputs)));
        }
    }
    for input in graph.nodes[forward_count..end].iter_mut().flat_map(|node| &mut node.inputs) {
        *input = *copies.get(input).unwrap_or(input);
    }
    Ok(())
}
