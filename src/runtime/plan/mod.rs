//! A whole graph as one operator: its steps in order, each with a fixed place for every value.

mod adding;
mod cache;
mod gpu;
mod memory;
mod stages;
mod storage_ids;

use std::sync::{Arc, OnceLock};

use cache::Cached;
use memory::{Layout, Place};
use mxide_graph::passes::fuse_formulas;
use mxide_graph::prelude::*;
use mxide_graph::{Recent, run};
use mxide_kernels::strided::copy;
use mxide_tensor::Buffer;
use smallvec::SmallVec;
pub use stages::{dispatch_backward, send_gradients_early};
pub use storage_ids::plan_storage;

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
    cached: Vec<Cached>,
    on_gpus: gpu::PerGpu,
    stages: OnceLock<Result<Vec<stages::Stage>>>,
    addable_outputs: OnceLock<Vec<bool>>,
    variants: Recent<Variant, Op, MOST_VARIANTS>,
}

impl Plan {
    pub fn new(mut graph: Graph) -> Result<Self> {
        fuse_formulas(&mut graph);
        let layout = Layout::new(&graph)?;
        let cached = layout.cached_nodes.iter().map(|_| Cached::default()).collect();
        Ok(Self {
            graph,
            layout,
            cached,
            on_gpus: Default::default(),
            stages: OnceLock::new(),
            addable_outputs: OnceLock::new(),
            variants: Recent::default(),
        })
    }

    /// For a plan that the layers of a network take turns with.
    pub(crate) fn for_many_weights(mut self) -> Self {
        self.cached.fill_with(Cached::for_many_weights);
        self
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
        self.layout.slot_sizes.iter().sum()
    }

    fn run_step<'a>(&'a self, context: &Context, node: usize, memory: &mut Memory<'a>) -> Result<()> {
        let (graph, layout) = (&self.graph, &self.layout);
        let (Some(op), inputs) = (&graph.nodes[node].op, &graph.nodes[node].inputs) else { return Ok(()) };
        let targets = || graph.values_of(node).chain(op.mutated().iter().map(|&input| inputs[input]));
        let mut outputs: SmallVec<[_; 2]> = targets()
            .map(|value| TensorMut::new(graph.spec(value), std::mem::take(memory.writable(layout.place(value)))))
            .collect();
        let first_mutated = graph.nodes[node].outputs.len();
        let input = |(index, &value): (usize, &Value)| {
            let held_by = op.mutated().iter().position(|&mutated| mutated == index).map(|at| first_mutated + at);
            let held = Tensor { held_by, ..Tensor::new(graph.spec(value), &[]) };
            if held_by.is_some() { held } else { memory.read(layout.place(value), graph.spec(value)) }
        };
        // A slot may be larger than its value, so only the front of it is lent out.
        let mut fronts: SmallVec<[_; 2]> = outputs.iter_mut().map(front).collect();
        let result = run(op, context, &inputs.iter().enumerate().map(input).collect::<SmallVec<[_; 4]>>(), &mut fronts);
        drop(fronts);
        targets().zip(outputs).for_each(|(value, output)| *memory.writable(layout.place(value)) = output.bytes);
        result.map_err(|error| op.blame(error, &graph.nodes[node].name))
    }
}

fn front<'a>(tensor: &'a mut TensorMut) -> TensorMut<'a> {
    TensorMut {
        shape: tensor.shape,
        dtype: tensor.dtype,
        bytes: &mut tensor.bytes[..tensor.shape.size() * tensor.dtype.size()],
    }
}

/// Everything that a [`Place`] can name, during one run.
struct Memory<'a> {
    inputs: &'a [Tensor<'a>],
    cached: Vec<Arc<OwnedTensor>>,
    outputs: Vec<&'a mut [u8]>,
    slots: Vec<&'a mut [u8]>,
}

impl<'a> Memory<'a> {
    fn read<'b>(&'b self, place: Place, spec: &'b Spec) -> Tensor<'b> {
        match place {
            Place::Input(index) => self.inputs[index].reshaped(&spec.shape),
            Place::Cached(index) => self.cached[index].view().reshaped(&spec.shape),
            Place::Output(index) => Tensor::new(spec, self.outputs[index]),
            Place::Slot(index) => Tensor::new(spec, &self.slots[index][..spec.bytes()]),
        }
    }

    fn writable(&mut self, place: Place) -> &mut &'a mut [u8] {
        match place {
            Place::Output(index) => &mut self.outputs[index],
            Place::Slot(index) => &mut self.slots[index],
            Place::Input(_) | Place::Cached(_) => unreachable!("no step writes to {place:?}"),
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
        let (graph, layout) = (&self.graph, &self.layout);
        let context = &Context { numpy: graph.numpy, ..context.clone() };
        let steps = Steps::begin(context.device);
        let mut slots: Vec<_> = layout.slot_sizes.iter().map(|&size| Buffer::new(size)).collect::<Result<_>>()?;
        let _workspace = Allocation::track(context.device, || self.workspace_bytes());
        let mut memory = Memory {
            inputs,
            cached: Vec::new(),
            outputs: outputs.iter_mut().map(|output| &mut *output.bytes).collect(),
            slots: slots.iter_mut().map(|slot| &mut **slot).collect(),
        };
        for (cached, &node) in self.cached.iter().zip(&layout.cached_nodes) {
            let sources: SmallVec<[_; 6]> = graph.nodes[node]
                .inputs
                .iter()
                .map(|&input| memory.read(layout.place(input), graph.spec(input)))
                .collect();
            let value = cached.get(&graph.nodes[node], context, &sources, &steps)?;
            drop(sources);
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

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.run_on_gpu(gpu, context, inputs, outputs)
    }
}
