//! A whole graph as one operator: its steps in order, each with a fixed place for every value.

mod gpu;
mod memory;
mod stages;
mod storage_ids;

use std::sync::{Arc, OnceLock};

pub(crate) use memory::mutated_inputs;
use memory::{LARGE_SLOT, Layout, Place};
use mxide_graph::passes::{add_in_place, fuse_expressions};
use mxide_graph::prelude::*;
use mxide_graph::{Lru, run};
use mxide_kernels::strided::copy;
use mxide_tensor::{Buffer, Dependents, Stamp, derive};
use smallvec::SmallVec;
pub use stages::dispatch_backward;
pub use storage_ids::plan_storage;

use crate::compiled::{AccuracyGuard, Tiles};
use crate::profiler::{Allocation, Steps};

/// A program asks for few variants of one plan.
const MOST_VARIANTS: usize = 4;

/// How a plan differs from the one that it was made of, by a flag for each of that one's outputs.
#[derive(PartialEq)]
enum Variant {
    Keeping(Vec<bool>),
    Adding(Vec<bool>),
}

pub struct Plan {
    graph: Graph,
    layout: Layout,
    /// For each of the cached nodes, its operator's key and its inputs' specs.
    cache_keys: Vec<Arc<(String, Vec<Spec>)>>,
    on_gpus: gpu::PerGpu,
    stages: OnceLock<Result<Vec<stages::Stage>>>,
    addable_outputs: OnceLock<Vec<bool>>,
    variants: Lru<Variant, Op, MOST_VARIANTS>,
    guard: Option<Box<AccuracyGuard>>,
}

impl Plan {
    pub fn new(mut graph: Graph) -> Result<Self> {
        add_in_place(&mut graph, 0)?;
        fuse_expressions(&mut graph);
        let layout = Layout::new(&graph)?;
        let cache_key = |&node: &usize| {
            let node = &graph.nodes[node];
            Arc::new((node.op.as_ref().and_then(Op::cache_key).unwrap_or_default(), graph.specs(&node.inputs)))
        };
        let cache_keys = layout.cached_nodes.iter().map(cache_key).collect();
        Ok(Self {
            graph,
            layout,
            cache_keys,
            on_gpus: Default::default(),
            stages: OnceLock::new(),
            addable_outputs: OnceLock::new(),
            variants: Lru::default(),
            guard: None,
        })
    }

    /// A plan that draws random numbers, or works in place, cannot be run twice for comparison, and stays as it is.
    pub(crate) fn guarded_by(self, guard: AccuracyGuard) -> Self {
        let is_repeatable =
            !self.traits().is_random && self.layout.mutated_inputs.is_empty() && self.layout.seeds.is_empty();
        Self { guard: is_repeatable.then(|| guard.into()), ..self }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A plan with the same inputs and just some of the outputs. What only the others need does not run.
    pub fn only(&self, is_kept: &[bool]) -> Result<Op> {
        self.variant(Variant::Keeping(is_kept.to_vec()), |graph| {
            let kept = self.graph.outputs.iter().zip(is_kept).filter(|pair| *pair.1);
            graph.outputs = kept.map(|pair| *pair.0).collect();
        })
    }

    fn variant(&self, variant: Variant, edit: impl FnOnce(&mut Graph)) -> Result<Op> {
        self.variants.get_or_make(variant, |_| {
            let mut graph = self.graph.clone();
            edit(&mut graph);
            Ok(Op::internal("", Self::new(graph)?))
        })
    }

    /// The memory that one run takes for intermediate values.
    pub fn workspace_bytes(&self) -> usize {
        let tiles = self.graph.nodes.iter().filter_map(|node| node.op.as_ref()?.downcast::<Tiles>());
        self.layout.peak_bytes + tiles.map(Tiles::workspace_bytes).max().unwrap_or(0)
    }

    /// For each output, whether its operator can add it in place, and nothing else reads it.
    fn addable_outputs(&self) -> &[bool] {
        self.addable_outputs.get_or_init(|| {
            let uses = self.graph.use_counts();
            let is_addable = |&(mut value): &Value| {
                while let Some(op) =
                    self.graph.nodes[value.node].op.as_ref().filter(|_| uses[value.node][value.index] == 1)
                {
                    if !op.is_view() {
                        return op.can_add(value.index);
                    }
                    value = self.graph.nodes[value.node].inputs[0];
                }
                false
            };
            self.graph.outputs.iter().map(is_addable).collect()
        })
    }

    /// The value of a cached node, which runs only when its inputs have changed.
    fn cached<'a, T: std::any::Any + Send + Sync>(
        &self,
        index: usize,
        stamps: impl Iterator<Item = Option<Stamp<'a>>> + Clone,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        derive(&self.cache_keys[index], stamps, Keep::AtOnce, |_| compute())
    }

    pub(crate) fn run_steps(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (graph, layout) = (&self.graph, &self.layout);
        let context = &Context { numpy: graph.numpy, ..context.clone() };
        let steps = Steps::begin(context.device);
        let _workspace = Allocation::track(context.device, || self.workspace_bytes());
        let mut memory = Memory {
            inputs,
            cached: Vec::new(),
            outputs: outputs.iter_mut().map(|output| &mut *output.bytes).collect(),
            slots: layout.slot_sizes.iter().map(|_| None).collect(),
        };
        for (index, &node) in layout.cached_nodes.iter().enumerate() {
            let node = &graph.nodes[node];
            let op = node.op.as_ref().expect("only operators are cached");
            let source = |&input: &Value| memory.read(layout.place(input), graph.spec(input));
            let compute = || {
                let sources = Vec::from_iter(node.inputs.iter().map(source));
                let mut output = OwnedTensor::new(node.outputs[0].clone())?;
                let result = steps.run(node, || run(op, context, &sources, &mut [output.view_mut()]));
                result
                    .map(|()| Cached { value: output, dependents: Dependents::default() })
                    .map_err(|error| op.blame(error, &node.name))
            };
            let value = self.cached(index, node.inputs.iter().map(|input| source(input).stamp), compute)?;
            memory.cached.push(value);
        }
        for &node in &layout.steps {
            steps.run(&graph.nodes[node], || self.run_step(context, node, &mut memory))?;
        }
        for (index, &output) in
            graph.outputs.iter().enumerate().filter(|&(index, &output)| layout.place(output) != Place::Output(index))
        {
            let mut target = TensorMut::new(graph.spec(output), std::mem::take(&mut memory.outputs[index]));
            copy(memory.read(layout.place(output), graph.spec(output)), &mut target);
        }
        Ok(())
    }

    fn run_step<'a>(&'a self, context: &Context, node: usize, memory: &mut Memory<'a>) -> Result<()> {
        let (graph, layout) = (&self.graph, &self.layout);
        let (Some(op), inputs) = (&graph.nodes[node].op, &graph.nodes[node].inputs) else { return Ok(()) };
        let targets = || graph.values_of(node).chain(op.mutated().iter().map(|&input| inputs[input]));
        let mut taken = SmallVec::<[(Place, Taken); 2]>::new();
        for value in targets() {
            let place = layout.place(value);
            taken.push((place, memory.take(place, graph.spec(value).bytes(), layout)?));
        }
        let mut tensors = SmallVec::<[_; 4]>::new();
        for &value in inputs {
            let (place, spec) = (layout.place(value), graph.spec(value));
            let held_by = taken.iter().position(|target| target.0 == place);
            tensors.push(if held_by.is_some() {
                Tensor { held_by, ..Tensor::new(spec, &[]) }
            } else {
                memory.read(place, spec)
            });
        }
        let mut outputs = SmallVec::<[_; 2]>::new();
        for (value, (_, taken)) in targets().zip(&mut taken) {
            let spec = graph.spec(value);
            // A slot may be larger than its value.
            outputs.push(TensorMut::new(spec, &mut taken.bytes()[..spec.bytes()]));
        }
        let result = run(op, context, &tensors, &mut outputs);
        drop((tensors, outputs));
        taken.into_iter().for_each(|(_, taken)| memory.put_back(taken));
        layout.freed_after(node).iter().for_each(|&slot| memory.slots[slot] = None);
        result.map_err(|error| op.blame(error, &graph.nodes[node].name))
    }
}

/// The memory of a [`Place`] while a step writes to it.
enum Taken<'a> {
    Output(usize, &'a mut [u8]),
    Slot(usize, Buffer),
}

impl Taken<'_> {
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Output(_, bytes) => bytes,
            Self::Slot(_, buffer) => buffer,
        }
    }
}

/// The value of a cached node. It never changes, so it can keep packed forms of its own.
struct Cached {
    value: OwnedTensor,
    dependents: Dependents,
}

impl Cached {
    fn view(&self) -> Tensor<'_> {
        Tensor { stamp: Some(Stamp { version: 0, offset: 0, dependents: &self.dependents }), ..self.value.view() }
    }
}

/// Everything that a [`Place`] can name, during one run.
struct Memory<'a> {
    inputs: &'a [Tensor<'a>],
    cached: Vec<Arc<Cached>>,
    outputs: Vec<&'a mut [u8]>,
    /// Each is allocated when it is first written.
    slots: Vec<Option<Buffer>>,
}

impl<'a> Memory<'a> {
    fn read<'b>(&'b self, place: Place, spec: &'b Spec) -> Tensor<'b> {
        match place {
            Place::Input(index) => self.inputs[index].reshaped(&spec.shape),
            Place::Cached(index) => self.cached[index].view().reshaped(&spec.shape),
            Place::Output(index) => Tensor::new(spec, self.outputs[index]),
            Place::Slot(index) => Tensor::new(spec, &self.slots[index].as_deref().unwrap_or_default()[..spec.bytes()]),
        }
    }

    fn take(&mut self, place: Place, bytes: usize, layout: &Layout) -> Result<Taken<'a>> {
        match place {
            Place::Output(index) => Ok(Taken::Output(index, std::mem::take(&mut self.outputs[index]))),
            Place::Slot(index) => {
                let size = if layout.slot_sizes[index] < LARGE_SLOT { layout.slot_sizes[index] } else { bytes };
                let kept = self.slots[index].take().filter(|buffer| buffer.len() >= bytes);
                Ok(Taken::Slot(index, kept.map_or_else(|| Buffer::new(size), Ok)?))
            }
            Place::Input(_) | Place::Cached(_) => unreachable!("no step writes to {place:?}"),
        }
    }

    fn put_back(&mut self, taken: Taken<'a>) {
        match taken {
            Taken::Output(index, bytes) => self.outputs[index] = bytes,
            Taken::Slot(index, buffer) => self.slots[index] = Some(buffer),
        }
    }
}

impl Signature for Plan {
    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.graph.inputs.len())
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.graph.outputs.len())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.layout.mutated_inputs.clone()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.numpy = true;
        self.graph
            .outputs
            .iter()
            .enumerate()
            .try_for_each(|(index, &output)| shapes.set_output(index, self.graph.shape(output)))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.graph
            .outputs
            .iter()
            .enumerate()
            .try_for_each(|(index, &output)| dtypes.set_output(index, self.graph.dtype(output)))
    }
}

impl Operator for Plan {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        let any =
            |has: fn(&Traits) -> bool| self.graph.nodes.iter().flat_map(|node| &node.op).any(|op| has(op.traits()));
        Traits {
            is_random: any(|traits| traits.is_random),
            is_loss: any(|traits| traits.is_loss),
            has_stateful_gradient: any(|traits| traits.has_stateful_gradient),
            ..Traits::default()
        }
    }

    fn gradient(&self, backward: &mut Backward) -> Result<()> {
        backward.by_expansion(|graph, inputs, _| graph.inline(&self.graph, inputs))
    }
}

impl Kernel for Plan {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        match &self.guard {
            Some(guard) => guard.run(self, context, inputs, outputs),
            None => self.run_steps(context, inputs, outputs),
        }
    }

    fn seed(&self, output: usize) -> Option<usize> {
        self.layout.seeds.get(&output).copied()
    }

    fn can_add(&self, output: usize) -> bool {
        self.addable_outputs()[output]
    }

    fn adding(&self, is_added: &[bool]) -> Result<Op> {
        self.variant(Variant::Adding(is_added.to_vec()), |graph| {
            for index in (0..is_added.len()).filter(|&index| is_added[index]) {
                let spec = graph.spec(graph.outputs[index]).clone();
                let sum = graph.add_input(spec.clone());
                graph.outputs[index] = graph.sum(sum, graph.outputs[index], spec);
            }
        })
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.run_on_gpu(gpu, context, inputs, outputs)
    }
}
