//! Runs a plan on a GPU, as a CUDA graph if it can.

use mxide_graph::prelude::*;

use super::Plan;
use super::memory::Place;
use crate::profiler::{Allocation, Steps};

/// A graph keeps its workspace, and launches matter less where there is so much to do.
const MOST_REPLAYED_BYTES: usize = 256 << 20;

impl Plan {
    pub(super) fn run_on_gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (context, steps) = (&Context { numpy: self.graph.numpy, ..context.clone() }, Steps::begin(context.device));
        let _workspace = Allocation::track(context.device, || self.workspace_bytes());
        let work = || self.queue_steps(gpu, context, inputs, outputs, &steps);
        if steps.are_timed() || self.workspace_bytes() > MOST_REPLAYED_BYTES || self.layout.steps.len() < 2 {
            return work();
        }
        let circumstances = [context.device.id() as u64, context.is_train.into()];
        gpu.replay(&self.replays, inputs.iter().chain(outputs).map(View::address).chain(circumstances).collect(), work)
    }

    fn queue_steps(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        outputs: &[View],
        steps: &Steps,
    ) -> Result<()> {
        let (graph, layout) = (&self.graph, &self.layout);
        let cached_sizes = layout.cached_nodes.iter().map(|&node| graph.nodes[node].outputs[0].bytes());
        let sizes = layout.slot_sizes.iter().copied().chain(cached_sizes);
        let slots: Vec<_> = sizes.map(|size| gpu.temporary([size], DType::U8)).collect::<Result<_>>()?;
        let view = |value: Value| {
            let memory = match layout.place(value) {
                Place::Input(index) => &inputs[index],
                Place::Output(index) => &outputs[index],
                Place::Slot(index) => &slots[index],
                Place::Cached(index) => &slots[layout.slot_sizes.len() + index],
            };
            View::at(memory.address(), graph.spec(value))
        };
        for &index in layout.cached_nodes.iter().chain(&layout.steps) {
            let node = &graph.nodes[index];
            let Some(op) = &node.op else { continue };
            let targets = graph.values_of(index).chain(op.mutated().iter().map(|&input| node.inputs[input]));
            let (sources, targets): (Vec<_>, Vec<_>) =
                (node.inputs.iter().copied().map(view).collect(), targets.map(view).collect());
            let step = || {
                crate::gpu::run(gpu, op, context, &sources, &targets)?;
                if steps.are_timed() { gpu.synchronize() } else { Ok(()) }
            };
            steps.run(node, step).map_err(|error| op.blame(error, &node.name))?;
        }
        graph.outputs.iter().zip(outputs).try_for_each(|(&value, output)| gpu.copy(&view(value), output))
    }
}
