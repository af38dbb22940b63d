//! Decides where each of a graph's values lives. Values whose lifetimes do not overlap share a slot.

use mxide_graph::{Graph, Value};
use mxide_tensor::{Result, ensure};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Input(usize),
    /// An output of the plan, or after those a mutated input.
    Output(usize),
    Slot(usize),
    Cached(usize),
}

#[derive(Default)]
pub struct Layout {
    places: Vec<SmallVec<[Place; 1]>>,
    pub slot_sizes: Vec<usize>,
    /// The nodes that run every time, in order.
    pub steps: Vec<usize>,
    /// The nodes that run first, and only when their inputs have changed.
    pub cached_nodes: Vec<usize>,
    pub mutated_inputs: Vec<usize>,
}

/// For each node that is a view, the value whose bytes it shows.
fn view_roots(graph: &Graph) -> Vec<Option<Value>> {
    let mut roots: Vec<Option<Value>> = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let viewed = node.op.as_ref().filter(|op| op.is_view()).map(|_| node.inputs[0]);
        roots.push(viewed.map(|input| roots[input.node].unwrap_or(input)));
    }
    roots
}

impl Layout {
    pub fn place(&self, value: Value) -> Place {
        self.places[value.node][value.index]
    }

    pub fn new(graph: &Graph) -> Result<Self> {
        let roots = view_roots(graph);
        let root = |value: Value| roots[value.node].unwrap_or(value);
        let mut layout = Self::default();
        let mut fixed: FxHashMap<_, _> =
            graph.inputs.iter().enumerate().map(|(index, &input)| (input, Place::Input(index))).collect();
        let mut last_reader = FxHashMap::default();
        for (index, node) in graph.nodes.iter().enumerate() {
            last_reader.extend(node.inputs.iter().map(|&input| (root(input), index)));
            for mutated in node.op.iter().flat_map(|op| op.mutated()).map(|&input| root(node.inputs[input])) {
                let uses = node.inputs.iter().filter(|&&input| root(input) == mutated).count();
                ensure!(uses == 1, "node {:?} updates an array that is also another of its inputs", &*node.name);
                if let Some(&Place::Input(input)) = fixed.get(&mutated) {
                    fixed.insert(mutated, Place::Output(graph.outputs.len() + layout.mutated_inputs.len()));
                    layout.mutated_inputs.push(input);
                }
            }
        }
        for (index, &output) in graph.outputs.iter().enumerate() {
            fixed.entry(root(output)).or_insert(Place::Output(index));
        }

        let mut free_slots = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            let reads_only_inputs = node.inputs.iter().all(|&input| matches!(layout.place(input), Place::Input(_)));
            let places = match (&node.op, roots[index]) {
                (_, Some(root)) => [layout.place(root)].into(),
                (Some(op), _) if reads_only_inputs && op.cache_key().is_some() => {
                    layout.cached_nodes.push(index);
                    [Place::Cached(layout.cached_nodes.len() - 1)].into()
                }
                (op, _) => {
                    layout.steps.extend(op.is_some().then_some(index));
                    let place = |value| {
                        fixed
                            .get(&value)
                            .copied()
                            .unwrap_or_else(|| layout.take_slot(graph.spec(value).bytes(), &mut free_slots))
                    };
                    graph.values_of(index).map(place).collect()
                }
            };
            layout.places.push(places);
            let unread: SmallVec<[_; 2]> = graph
                .values_of(index)
                .filter(|value| root(*value) == *value && !last_reader.contains_key(value))
                .collect();
            let last_read = node.inputs.iter().map(|&input| root(input));
            let last_read =
                last_read.filter(|input| last_reader.get(input) == Some(&index) && last_reader.remove(input).is_some());
            for value in last_read.chain(unread) {
                if let Place::Slot(slot) = layout.place(value) {
                    free_slots.push(slot);
                }
            }
        }
        Ok(layout)
    }

    /// Prefers the most recently freed slot that fits well, which is likeliest to be in a cache; else grows the
    /// largest.
    fn take_slot(&mut self, bytes: usize, free: &mut Vec<usize>) -> Place {
        const CANDIDATES: usize = 32;
        let size_at = |at: &usize| self.slot_sizes[free[*at]];
        let recent = (free.len().saturating_sub(CANDIDATES)..free.len()).rev();
        let fitting = recent.clone().find(|at| (bytes..=bytes.saturating_mul(16)).contains(&size_at(at)));
        let slot = match fitting.or_else(|| recent.filter(|at| size_at(at) < bytes).max_by_key(size_at)) {
            Some(at) => free.remove(at),
            None => {
                self.slot_sizes.push(0);
                self.slot_sizes.len() - 1
            }
        };
        self.slot_sizes[slot] = self.slot_sizes[slot].max(bytes);
        Place::Slot(slot)
    }
}
