//! Decides where each of a graph's values lives. Values whose lifetimes do not overlap share a slot.

use mxide_graph::{Graph, Op, Value};
use mxide_tensor::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// On the CPU, a slot of this many bytes has memory only while a value lives in it, and then just what that needs.
pub const LARGE_SLOT: usize = 2 << 20;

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
    /// For some outputs, the input that each starts as.
    pub seeds: FxHashMap<usize, usize>,
    /// For each node, the large slots whose values it is the last to use.
    freed: Vec<SmallVec<[usize; 2]>>,
    pub peak_bytes: usize,
}

/// The graph's inputs that some node writes to, in the order of those nodes.
pub fn mutated_inputs(graph: &Graph) -> Result<Vec<usize>> {
    let mut layout = Layout::default();
    layout.place_in_callers_arrays(graph, &Roots::new(graph)).map(|_| layout.mutated_inputs)
}

/// The values that have bytes of their own: for a view, the value whose bytes it shows.
struct Roots(Vec<Option<Value>>);

impl Roots {
    fn new(graph: &Graph) -> Self {
        let mut roots = Self(Vec::with_capacity(graph.nodes.len()));
        for node in &graph.nodes {
            let viewed = node.op.as_ref().filter(|op| op.is_view()).map(|_| roots.of(node.inputs[0]));
            roots.0.push(viewed);
        }
        roots
    }

    fn of(&self, value: Value) -> Value {
        self.0[value.node].unwrap_or(value)
    }
}

/// For each node, the values with bytes of their own that nothing reads after it.
fn last_uses(graph: &Graph, roots: &Roots) -> Vec<SmallVec<[Value; 2]>> {
    let mut last_uses = vec![SmallVec::new(); graph.nodes.len()];
    let mut is_used_later = FxHashSet::default();
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        for value in node.inputs.iter().copied().chain(graph.values_of(index)) {
            let root = roots.of(value);
            let is_last = is_used_later.insert(root);
            if is_last {
                last_uses[index].push(root);
            }
        }
    }
    last_uses
}

impl Layout {
    pub fn place(&self, value: Value) -> Place {
        self.places[value.node][value.index]
    }

    /// No two values share a place while both are alive, but a node may write over an input that it is the last to read.
    pub fn new(graph: &Graph) -> Result<Self> {
        let roots = Roots::new(graph);
        let mut layout = Self::default();
        let fixed = layout.place_in_callers_arrays(graph, &roots)?;
        let mut free_slots = Vec::new();
        for (index, mut last_uses) in last_uses(graph, &roots).into_iter().enumerate() {
            let node = &graph.nodes[index];
            let reads_only_inputs = node.inputs.iter().all(|&input| matches!(layout.place(input), Place::Input(_)));
            let is_output = graph.values_of(index).any(|value| fixed.contains_key(&value));
            let is_cached = reads_only_inputs && !is_output && node.op.as_ref().and_then(Op::cache_key).is_some();
            let mut places = SmallVec::new();
            if let Some(root) = roots.0[index] {
                places.push(layout.place(root));
            } else if is_cached {
                places.push(Place::Cached(layout.cached_nodes.len()));
                layout.cached_nodes.push(index);
            } else {
                for value in graph.values_of(index) {
                    let in_place = || layout.overwritable_input(graph, &roots, value, &last_uses);
                    let reused = in_place().filter(|_| !fixed.contains_key(&value));
                    last_uses.retain(|value| Some(*value) != reused);
                    let place = fixed.get(&value).copied().or(reused.map(|input| layout.place(input)));
                    places.push(place.unwrap_or_else(|| layout.take_slot(graph.spec(value).bytes(), &mut free_slots)));
                }
                if node.op.is_some() {
                    layout.steps.push(index);
                }
            }
            layout.places.push(places);
            let slot_of = |&value: &Value| if let Place::Slot(slot) = layout.place(value) { Some(slot) } else { None };
            let freed: SmallVec<_> = last_uses.iter().filter_map(slot_of).collect();
            free_slots.extend(&freed);
            layout.freed.push(freed);
        }
        layout.freed.iter_mut().for_each(|slots| slots.retain(|slot| layout.slot_sizes[*slot] >= LARGE_SLOT));
        layout.peak_bytes = layout.measure_peak(graph);
        Ok(layout)
    }

    pub fn freed_after(&self, node: usize) -> &[usize] {
        &self.freed[node]
    }

    fn measure_peak(&self, graph: &Graph) -> usize {
        let mut sizes: Vec<_> = self.slot_sizes.iter().map(|&size| if size < LARGE_SLOT { size } else { 0 }).collect();
        let mut held: usize = sizes.iter().sum();
        let mut peak = held;
        for &node in &self.steps {
            for value in graph.values_of(node) {
                if let Place::Slot(slot) = self.place(value) {
                    let growth = graph.spec(value).bytes().saturating_sub(sizes[slot]);
                    sizes[slot] += growth;
                    held += growth;
                }
            }
            peak = peak.max(held);
            self.freed[node].iter().for_each(|&slot| held -= std::mem::take(&mut sizes[slot]));
        }
        peak
    }

    /// An input in a slot that an output can take: its seed, or any of an elementwise node, if that is among the `dying`.
    fn overwritable_input(&self, graph: &Graph, roots: &Roots, output: Value, dying: &[Value]) -> Option<Value> {
        let node = &graph.nodes[output.node];
        let op = node.op.as_ref().filter(|op| op.mutated().is_empty())?;
        let spec = graph.spec(output);
        let is_elementwise = op.expression().is_some() && node.outputs.len() == 1;
        let seed = op.start_of(output.index, node.outputs.len());
        let can_take = |&(index, &input): &(usize, &Value)| {
            let is_alike = graph.dtype(input) == spec.dtype && graph.spec(input).bytes() == spec.bytes();
            let is_read_once = node.inputs.iter().filter(|&&other| roots.of(other) == roots.of(input)).count() == 1;
            let is_free = dying.contains(&roots.of(input)) && matches!(self.place(input), Place::Slot(_));
            (is_elementwise || seed == Some(index)) && is_alike && is_free && is_read_once
        };
        let seeds_no_other = |input: &usize| {
            (0..node.outputs.len()).filter(|&at| op.start_of(at, node.outputs.len()) == Some(*input)).count() == 1
        };
        let is_safe = is_elementwise || seed.as_ref().is_some_and(seeds_no_other);
        node.inputs.iter().enumerate().find(can_take).filter(|_| is_safe).map(|(_, &input)| roots.of(input))
    }

    /// The places of the inputs and the outputs. An input that some node writes to counts as one more output.
    fn place_in_callers_arrays(&mut self, graph: &Graph, roots: &Roots) -> Result<FxHashMap<Value, Place>> {
        let inputs = graph.inputs.iter().enumerate();
        let mut places: FxHashMap<_, _> = inputs.map(|(index, &input)| (input, Place::Input(index))).collect();
        for node in &graph.nodes {
            for mutated in node.op.iter().flat_map(Op::mutated).map(|&input| roots.of(node.inputs[input])) {
                let uses = node.inputs.iter().filter(|&&input| roots.of(input) == mutated).count();
                ensure!(uses == 1, "node {:?} updates an array that is also another of its inputs", &*node.name);
                if let Some(&Place::Input(input)) = places.get(&mutated) {
                    places.insert(mutated, Place::Output(graph.outputs.len() + self.mutated_inputs.len()));
                    self.mutated_inputs.push(input);
                }
            }
        }
        // An output that has a place already is copied when the plan ends.
        for (index, &output) in graph.outputs.iter().enumerate() {
            places.entry(roots.of(output)).or_insert(Place::Output(index));
        }
        // The caller may pass one array for an output and its seed, which is then never copied.
        let mut uses = None;
        for (index, &output) in graph.outputs.iter().enumerate() {
            let root = roots.of(output);
            let node = &graph.nodes[root.node];
            let Some(seed) = node.op.as_ref().and_then(|op| op.kernel()?.seed(root.index)) else { continue };
            let seed = node.inputs[seed];
            let is_private = uses.get_or_insert_with(|| graph.use_counts())[seed.node][seed.index] == 1;
            let is_alike =
                graph.dtype(seed) == graph.dtype(root) && graph.spec(seed).bytes() == graph.spec(root).bytes();
            if let (Some(&Place::Input(input)), true) = (places.get(&seed), places[&root] == Place::Output(index))
                && is_private
                && is_alike
                && node.outputs.len() == 1
            {
                places.insert(seed, Place::Output(index));
                self.seeds.insert(index, input);
            }
        }
        Ok(places)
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

#[cfg(test)]
mod tests {
    use mxide_tensor::{DType, Spec};

    use super::*;

    /// Sums of earlier values and views of them, chosen by a seed.
    fn tangle(mut seed: usize) -> Graph {
        let mut below = |limit: usize| {
            seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
            (seed >> 16) % limit
        };
        let mut graph = Graph::new(true);
        let mut values = vec![graph.add_input(Spec::new([6], DType::F32))];
        for _ in 0..40 {
            let [a, b] = [(); 2].map(|()| values[values.len() - 1 - below(values.len().min(6))]);
            let value = if below(4) == 0 {
                let matrix = graph.reshape(a, [2, 3]).unwrap();
                graph.reshape(matrix, [6])
            } else {
                graph.expression([a, b], |[a, b]| a + b)
            };
            values.push(value.unwrap());
        }
        graph.outputs = vec![values[40], values[below(40)]];
        graph
    }

    #[test]
    fn every_step_finds_its_inputs_where_they_were_written() {
        for seed in 0..100 {
            let graph = tangle(seed);
            let roots = Roots::new(&graph);
            let layout = Layout::new(&graph).unwrap();
            let mut holders = vec![None; layout.slot_sizes.len()];
            for &step in &layout.steps {
                let output = Value { node: step, index: 0 };
                for &input in &graph.nodes[step].inputs {
                    if let Place::Slot(slot) = layout.place(input) {
                        assert_eq!(holders[slot], Some(roots.of(input)), "seed {seed}");
                    }
                }
                if let Place::Slot(slot) = layout.place(output) {
                    holders[slot] = Some(output);
                }
            }
            assert!(layout.slot_sizes.len() < layout.steps.len() / 2, "seed {seed}");
        }
    }
}
