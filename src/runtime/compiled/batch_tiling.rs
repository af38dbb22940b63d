//! Batch tiling: each thread takes its own samples through many layers. They stay in its cache, and no thread waits for
//! another between two layers.

use mxide_graph::Node;
use mxide_graph::builtin::Reshape;
use mxide_graph::fusion::Target;
use mxide_graph::passes::lower;
use mxide_graph::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Plan;

/// The bytes of a part's largest value. Smaller parts would gain nothing in the cache, and each repeats every call.
const LEAST_TILE_BYTES: usize = 128 << 10;
/// With less in all of a region's values, it is over before a second thread has started.
const LEAST_REGION_BYTES: usize = 256 << 10;
/// The elements of a value that every part may compute again.
const MOST_REPEATED: usize = 4096;
/// With so many parts for each thread, it matters little if they do not come out even.
const MANY_PARTS: usize = 6;

/// Replaces the regions that keep samples apart by [`Tiles`]: in small parts where that suits the layers, and otherwise
/// in one for each thread.
pub fn tile(graph: &mut Graph, target: Target) -> Result<()> {
    let batch = graph.outputs.first().and_then(|&output| graph.shape(output).first().copied()).unwrap_or(1);
    let changes_inputs = graph.nodes.iter().flat_map(|node| &node.op).any(|op| !op.mutated().is_empty());
    if batch < 2 || changes_inputs {
        return Ok(());
    }
    let threads = parallel::thread_count();
    let computed = graph.nodes.iter().filter(|node| node.op.is_some());
    let largest = computed.flat_map(|node| &node.outputs).map(Spec::bytes).max().unwrap_or(0);
    let is_even = |parts: &usize| parts.is_multiple_of(threads) || *parts >= MANY_PARTS * threads;
    let most_parts = (largest / LEAST_TILE_BYTES).max(threads).min(batch);
    let mut choices = (2..=most_parts).filter(|&parts| batch.is_multiple_of(parts)).filter(is_even);
    let (coarse, fine) = (choices.next(), choices.next_back());
    for parts in fine.into_iter().chain(coarse) {
        let mut tiling = Tiling::new(graph, parts);
        let regions = tiling.regions();
        if regions.is_empty() {
            continue;
        }
        regions.iter().try_for_each(|region| tiling.replace(region, target))?;
        tiling.redirect_readers();
        graph.compact();
    }
    Ok(())
}

/// Nodes in their order, each with its twin.
type Region = Vec<(usize, BatchTwin)>;

struct Tiling<'a> {
    graph: &'a mut Graph,
    parts: usize,
    /// For each node, whether it is an input, or so cheap to get from those that each part may do that.
    is_given: Vec<bool>,
    /// For each value, the last node that reads it.
    last_readers: FxHashMap<Value, usize>,
    /// The values that [`Tiles`] give by now.
    replaced: FxHashMap<Value, Value>,
}

impl<'a> Tiling<'a> {
    fn new(graph: &'a mut Graph, parts: usize) -> Self {
        let mut is_given: Vec<bool> = Vec::new();
        let mut last_readers = FxHashMap::default();
        for (index, node) in graph.nodes.iter().enumerate() {
            is_given.push(node.inputs.iter().all(|input| is_given[input.node]) && is_cheap(graph, node));
            last_readers.extend(node.inputs.iter().map(|&input| (input, index)));
        }
        last_readers.extend(graph.outputs.iter().map(|&output| (output, usize::MAX)));
        Self { graph, parts, is_given, last_readers, replaced: FxHashMap::default() }
    }

    fn twin_of(&self, node: &Node) -> Option<BatchTwin> {
        let op = node.op.as_ref()?;
        let inputs = self.graph.specs(&node.inputs);
        let has_parts =
            |spec: &Spec| spec.shape.size() > 0 && spec.shape.first().is_some_and(|len| len % self.parts == 0);
        let output = &node.outputs.first().filter(|_| node.outputs.iter().all(has_parts))?.shape;
        let twin = match op.compute() {
            Compute::View => BatchTwin { op: Some(Op::internal("_reshape", Reshape)), ..BatchTwin::same(1) },
            Compute::Expression(_) => {
                let is_batched =
                    |&input: &usize| inputs[input].shape.len() == output.len() && inputs[input].shape[0] > 1;
                BatchTwin { op: None, batched: (0..inputs.len()).filter(is_batched).collect() }
            }
            _ => op.batch_twin(&inputs, &node.outputs, self.parts)?,
        };
        let can_read = |(index, input): (usize, &Value)| match twin.batched.contains(&index) {
            true => has_parts(&inputs[index]),
            false => self.is_given[input.node],
        };
        node.inputs.iter().enumerate().all(can_read).then_some(twin)
    }

    /// A region ends at the first node outside it that reads it. So all that it reads can come before it.
    fn regions(&self) -> Vec<Region> {
        let (mut regions, mut region, mut members) = (Vec::new(), Region::new(), FxHashSet::default());
        for (index, node) in self.graph.nodes.iter().enumerate().filter(|&(index, _)| !self.is_given[index]) {
            if let Some(twin) = self.twin_of(node) {
                region.push((index, twin));
                members.insert(index);
            } else if node.inputs.iter().any(|input| members.contains(&input.node)) {
                regions.push(std::mem::take(&mut region));
                members.clear();
            }
        }
        regions.push(region);
        regions.retain(|region| self.is_worth_tiling(region));
        regions
    }

    fn is_worth_tiling(&self, region: &Region) -> bool {
        let nodes = region.iter().map(|(index, _)| &self.graph.nodes[*index]);
        let steps = nodes.filter(|node| !node.op.as_ref().is_some_and(Op::is_view));
        let bytes: usize = steps.clone().flat_map(|node| &node.outputs).map(Spec::bytes).sum();
        steps.count() > 1 && bytes >= LEAST_REGION_BYTES
    }

    /// Adds a node that gives all that is read of the region, and has the readers read that.
    fn replace(&mut self, region: &Region, target: Target) -> Result<()> {
        let mut part = Part::new(self.graph, self.parts);
        region.iter().for_each(|(index, twin)| part.add(*index, twin));
        // A node between the region's own that read it would have ended it.
        let end = region[region.len() - 1].0;
        let values = region.iter().flat_map(|(index, _)| self.graph.values_of(*index));
        let results = Vec::from_iter(values.filter(|value| self.last_readers.get(value) > Some(&end)));
        let Part { mut graph, copies, sources, .. } = part;
        graph.outputs = results.iter().map(|&result| copies[&(result, true)]).collect();
        lower(&mut graph, target)?;

        let (inputs, is_batched): (Vec<_>, _) = sources.into_iter().unzip();
        let inputs = Vec::from_iter(inputs.iter().map(|input| *self.replaced.get(input).unwrap_or(input)));
        let tiles = Op::internal("", Tiles { plan: Plan::new(graph)?, parts: self.parts, is_batched });
        self.graph.layer = Default::default();
        let outputs = self.graph.add(tiles, &inputs, self.graph.specs(&results));
        self.replaced.extend(results.into_iter().zip(outputs));
        Ok(())
    }

    fn redirect_readers(self) {
        let read = self.graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        for value in read.chain(&mut self.graph.outputs) {
            *value = *self.replaced.get(value).unwrap_or(value);
        }
    }
}

fn is_cheap(graph: &Graph, node: &Node) -> bool {
    let Some(op) = &node.op else { return true };
    // Layers look through the casts with which mixed precision narrows their weights.
    let narrows =
        |program: &Program| program.is_identity() && graph.spec(node.inputs[0]).bytes() > node.outputs[0].bytes();
    let is_small = node.outputs.iter().all(|output| output.shape.size() <= MOST_REPEATED);
    op.is_view() || op.expression().is_some_and(|program| is_small || narrows(program))
}

/// The graph of one part of a region, while it is built.
struct Part<'a> {
    whole: &'a Graph,
    parts: usize,
    graph: Graph,
    /// Both name a value of the whole graph, and whether just a part of it is meant.
    copies: FxHashMap<(Value, bool), Value>,
    sources: Vec<(Value, bool)>,
}

impl<'a> Part<'a> {
    fn new(whole: &'a Graph, parts: usize) -> Self {
        Self { whole, parts, graph: Graph::new(whole.numpy), copies: FxHashMap::default(), sources: Vec::new() }
    }

    fn spec_of(&self, value: Value, is_batched: bool) -> Spec {
        let Spec { shape, dtype } = self.whole.spec(value);
        Spec::new(if is_batched { shape.with(0, shape[0] / self.parts) } else { shape.clone() }, *dtype)
    }

    fn add(&mut self, index: usize, twin: &BatchTwin) {
        let node = &self.whole.nodes[index];
        let read =
            Vec::from_iter(node.inputs.iter().enumerate().map(|(at, &input)| (input, twin.batched.contains(&at))));
        read.iter().for_each(|&(input, is_batched)| self.provide(input, is_batched));
        self.copy_node(index, twin.op.as_ref().or(node.op.as_ref()).expect("it has a twin"), &read, true);
    }

    /// A value that is read whole is computed here again, so that a layer sees where its weights come from.
    fn provide(&mut self, value: Value, is_batched: bool) {
        let mut pending = vec![value];
        while let Some(&value) = pending.last() {
            let node = &self.whole.nodes[value.node];
            let missing = node.inputs.iter().find(|&&input| !self.copies.contains_key(&(input, false)));
            match (node.op.as_ref().filter(|_| !is_batched), missing) {
                _ if self.copies.contains_key(&(value, is_batched)) => drop(pending.pop()),
                (Some(_), Some(&input)) => pending.push(input),
                (Some(op), None) => {
                    self.copy_node(
                        value.node,
                        op,
                        &Vec::from_iter(node.inputs.iter().map(|&input| (input, false))),
                        false,
                    );
                }
                (None, _) => {
                    let input = self.graph.add_input(self.spec_of(value, is_batched));
                    self.copies.insert((value, is_batched), input);
                    self.sources.push((value, is_batched));
                }
            }
        }
    }

    fn copy_node(&mut self, index: usize, op: &Op, read: &[(Value, bool)], is_batched: bool) {
        let inputs = Vec::from_iter(read.iter().map(|input| self.copies[input]));
        let specs = Vec::from_iter(self.whole.values_of(index).map(|value| self.spec_of(value, is_batched)));
        self.graph.layer = self.whole.nodes[index].name.clone();
        let copies = self.graph.add(op.clone(), &inputs, specs);
        self.copies.extend(self.whole.values_of(index).map(|value| (value, is_batched)).zip(copies));
    }
}

/// Runs a plan on each part of a batch.
pub struct Tiles {
    plan: Plan,
    parts: usize,
    /// For each input.
    is_batched: Vec<bool>,
}

impl Tiles {
    pub fn workspace_bytes(&self) -> usize {
        self.plan.workspace_bytes() * self.parts.min(parallel::thread_count())
    }
}

impl GivenOutputs for Tiles {}

impl Operator for Tiles {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Tiles {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let graph = self.plan.graph();
        let mut targets = Vec::from_iter((0..self.parts).map(|_| Vec::new()));
        for (output, &value) in outputs.iter_mut().zip(&graph.outputs) {
            let spec = graph.spec(value);
            let parts = output.bytes.chunks_exact_mut(spec.bytes()).zip(&mut targets);
            parts.for_each(|(bytes, targets)| targets.push(TensorMut::new(spec, bytes)));
        }
        parallel::try_for_each(targets.into_iter().enumerate(), |(part, mut targets)| {
            let source = |index: usize| {
                let shape = &graph.spec(graph.inputs[index]).shape;
                if self.is_batched[index] { inputs[index].part(part * shape.size(), shape) } else { inputs[index] }
            };
            self.plan.cpu(context, &Vec::from_iter((0..inputs.len()).map(source)), &mut targets)
        })
    }
}
