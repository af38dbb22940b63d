//! Runs the nodes that differentiation added to a replay. Each is one call, and may be a whole backward plan.

use mxide_graph::Node;
use mxide_graph::prelude::*;
use mxide_tensor::{Device, Format};
use rustc_hash::{FxHashMap, FxHashSet};

use super::record;
use crate::plan::dispatch_backward;
use crate::{Array, Mode, NDArray, Plan, Procedural, profiler};

pub struct Evaluation<'a> {
    graph: &'a Graph,
    mode: Mode,
    /// The values that have been computed, until their last use.
    arrays: FxHashMap<Value, NDArray>,
    uses_left: FxHashMap<Value, usize>,
    /// The graph's outputs, which their nodes write straight to these arrays.
    targets: FxHashMap<Value, Array>,
    /// The values that have one reader and an array of their own, which that may overwrite.
    private: FxHashSet<Value>,
    /// For nodes without inputs.
    fallback_device: Device,
}

impl<'a> Evaluation<'a> {
    pub fn new(
        graph: &'a Graph,
        arrays: FxHashMap<Value, NDArray>,
        targets: FxHashMap<Value, Array>,
        private: FxHashSet<Value>,
        mode: Mode,
    ) -> Self {
        let first_target = graph.outputs.first().map(|output| &targets[output]);
        let fallback_device = first_target.map_or(Device::CPU, Array::device);
        Self { graph, mode, arrays, uses_left: FxHashMap::default(), targets, private, fallback_device }
    }

    /// Runs those of the nodes that are needed, and returns the graph's outputs.
    pub fn run(mut self, order: &[usize]) -> Result<Vec<NDArray>> {
        let graph = self.graph;
        let is_live = graph.live_nodes();
        let nodes = || order.iter().copied().filter(|&node| is_live[node]);
        for &value in nodes().flat_map(|node| &graph.nodes[node].inputs).chain(&graph.outputs) {
            *self.uses_left.entry(value).or_default() += 1;
        }
        self.arrays.retain(|value, _| self.uses_left.contains_key(value));
        nodes().try_for_each(|node| self.run_node(node))?;
        Ok(graph.outputs.iter().map(|output| self.arrays[output].clone()).collect())
    }

    fn run_node(&mut self, index: usize) -> Result<()> {
        let node = &self.graph.nodes[index];
        let Some(mut op) = node.op.clone() else { return Ok(()) };
        let mut values: Vec<_> = self.graph.values_of(index).collect();
        // A gradient that nothing asks for is not computed, and so changes no state on its way.
        let is_used: Vec<_> = values.iter().map(|value| self.uses_left.contains_key(value)).collect();
        if let Some(plan) = op.downcast::<Plan>().filter(|_| is_used.contains(&false)) {
            op = plan.only(&is_used)?;
            values.retain(|value| self.uses_left.contains_key(value));
        }

        let inputs: Vec<_> = node.inputs.iter().map(|input| &self.arrays[input]).collect();
        let outputs = self.call(&op, node, &inputs, &values)?;
        if self.mode.is_recording {
            record(&op, &inputs, &Vec::from_iter(&outputs))?;
        } else if !op.is_opaque() && (!op.is_view() || self.private.contains(&node.inputs[0])) {
            self.private.extend(values.iter().filter(|value| self.uses_left.get(value) == Some(&1)));
        }
        self.arrays.extend(values.into_iter().zip(outputs).filter(|(value, _)| self.uses_left.contains_key(value)));
        for input in &node.inputs {
            let uses_left = self.uses_left.entry(*input).or_default();
            *uses_left -= 1;
            if *uses_left == 0 {
                self.arrays.remove(input);
            }
        }
        Ok(())
    }

    fn call(&self, op: &Op, node: &Node, inputs: &[&NDArray], values: &[Value]) -> Result<Vec<NDArray>> {
        if let Some(procedure) = Procedural::of(op) {
            let specs: Vec<_> = self.graph.specs(values).into_iter().map(Some).collect();
            return procedure.call(self.mode, inputs, &specs).map_err(|error| op.blame(error, ""));
        }
        let sources: Vec<_> = inputs.iter().map(|input| input.array()).collect::<Result<_>>()?;
        if op.is_view() && !self.targets.contains_key(&values[0]) {
            let spec = self.graph.spec(values[0]);
            if !sources[0].format().is_sparse() || sources[0].spec() == spec {
                return Ok(vec![sources[0].reshaped(spec.shape.clone())?.into()]);
            }
        }
        let device = sources.first().map_or(self.fallback_device, Array::device);
        let formats = op.formats(sources.iter().map(Array::stored), values.len())?;
        let destination = |(index, (&value, format)): (usize, (&Value, Format))| {
            let spec = self.graph.spec(value);
            let seed = op.kernel().and_then(|kernel| kernel.seed(index)).filter(|&seed| {
                let is_alike = sources[seed].stored().0 == format && sources[seed].device() == device;
                self.private.contains(&node.inputs[seed]) && is_alike && sources[seed].spec().dtype == spec.dtype
            });
            match (self.targets.get(&value), seed) {
                (Some(target), _) => Ok(target.clone()),
                (None, Some(seed)) => sources[seed].reshaped(spec.shape.clone()),
                _ if format.check(spec).is_ok() => Array::with_format(format, spec.clone(), device),
                _ => Array::new(spec.clone(), device),
            }
        };
        let outputs: Vec<_> = values.iter().zip(formats).enumerate().map(destination).collect::<Result<_>>()?;
        let context = self.mode.context(device);
        profiler::gradient_of(node.name.operator, || dispatch_backward(op, context, sources, &outputs))?;
        Ok(outputs.into_iter().map(NDArray::from).collect())
    }
}
