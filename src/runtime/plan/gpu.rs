//! Runs a plan on a GPU, as a CUDA graph if it can.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mxide_cuda::Replays;
use mxide_graph::prelude::*;
use mxide_tensor::lock;

use super::Plan;
use super::memory::Place;
use crate::profiler::{Allocation, Steps};

/// By the GPUs' numbers, since one block's plan runs on each of them in turn.
#[derive(Default)]
pub struct PerGpu(Mutex<BTreeMap<i32, Arc<Replays>>>);

/// Everything that a [`Place`] can name, during one run.
struct Memory<'a> {
    inputs: &'a [View],
    outputs: &'a [View],
    cached: &'a [Arc<View>],
    slots: Vec<View>,
}

impl Plan {
    pub(super) fn run_on_gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let context = &Context { numpy: self.graph.numpy, ..context.clone() };
        let steps = Steps::begin(context.device);
        let _workspace = Allocation::track(context.device, || self.layout.slot_sizes.iter().sum());
        let cached = self.derive_on_gpu(gpu, context, inputs, &steps)?;
        let work = || {
            let slot = |&size: &usize| gpu.temporary([size], DType::U8);
            let slots = self.layout.slot_sizes.iter().map(slot).collect::<Result<_>>()?;
            self.queue_steps(gpu, context, &Memory { inputs, outputs, cached: &cached, slots }, &steps)
        };
        if steps.are_timed() || self.layout.steps.len() < 2 {
            return work();
        }
        let arrays: Vec<_> = inputs.iter().chain(outputs).chain(cached.iter().map(Arc::as_ref)).collect();
        let replays = lock(&self.on_gpus.0).entry(context.device.id()).or_default().clone();
        gpu.replay(&replays, &arrays, context.is_train.into(), work)
    }

    /// The values of the cached nodes, which run only when their inputs have changed.
    fn derive_on_gpu(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        steps: &Steps,
    ) -> Result<Vec<Arc<View>>> {
        let memory = Memory { inputs, outputs: &[], cached: &[], slots: Vec::new() };
        let derive = |(position, &index): (usize, &usize)| {
            let node = &self.graph.nodes[index];
            let sources: Vec<_> = node.inputs.iter().map(|&input| self.view(&memory, input)).collect();
            let compute = || {
                let output = gpu.temporary(&node.outputs[0].shape, node.outputs[0].dtype)?;
                queue_step(gpu, context, node, &sources, std::slice::from_ref(&output), steps).map(|()| output)
            };
            self.cached(position, sources.iter().map(View::stamp), compute)
        };
        self.layout.cached_nodes.iter().enumerate().map(derive).collect()
    }

    fn view(&self, memory: &Memory, value: Value) -> View {
        let place = match self.layout.place(value) {
            Place::Input(index) => &memory.inputs[index],
            Place::Output(index) => &memory.outputs[index],
            Place::Slot(index) => &memory.slots[index],
            Place::Cached(index) => &memory.cached[index],
        };
        place.reinterpreted(0, self.graph.spec(value))
    }

    fn queue_steps(&self, gpu: &Session, context: &Context, memory: &Memory, steps: &Steps) -> Result<()> {
        let view = |value: Value| self.view(memory, value);
        for &index in &self.layout.steps {
            let node = &self.graph.nodes[index];
            let mutated = node.op.iter().flat_map(|op| op.mutated()).map(|&input| node.inputs[input]);
            let sources: Vec<_> = node.inputs.iter().copied().map(view).collect();
            let targets: Vec<_> = self.graph.values_of(index).chain(mutated).map(view).collect();
            queue_step(gpu, context, node, &sources, &targets, steps)?;
        }
        self.graph.outputs.iter().zip(memory.outputs).try_for_each(|(&value, output)| gpu.copy(&view(value), output))
    }
}

fn queue_step(
    gpu: &Session,
    context: &Context,
    node: &mxide_graph::Node,
    sources: &[View],
    targets: &[View],
    steps: &Steps,
) -> Result<()> {
    let Some(op) = &node.op else { return Ok(()) };
    let step = || {
        crate::gpu::run(gpu, op, context, sources, targets)?;
        if steps.are_timed() { gpu.synchronize() } else { Ok(()) }
    };
    steps.run(node, step).map_err(|error| op.blame(error, &node.name))
}
