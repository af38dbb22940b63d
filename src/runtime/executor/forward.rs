//! An executor's forward pass. Whatever its mode, it leaves what a backward pass needs to differentiate just that pass.

use mxide_graph::Op;
use mxide_tensor::{Result, lock};

use super::{Binding, Executor, Recording, Trace, has_gradients, wanted};
use crate::compiled::Training;
use crate::interpret::Interpreter;
use crate::snapshot::Snapshot;
use crate::{Array, Compiled, Monitor, NDArray, Request, autograd, dispatch, invoke_by_name};

impl Executor {
    pub fn forward(&self, is_train: bool) -> Result<()> {
        // First, so that the last pass's memory can serve this one.
        self.family.make_room_for(&self.trace);
        *lock(&self.trace) = Trace::Nothing;
        let monitor = lock(&self.monitor).clone();
        let options = *lock(&self.options);
        let is_planned = monitor.is_none() && !options.is_unfused && !options.times_layers;
        let trace = self.generators.apply(|| match self.compiled.as_ref().filter(|_| is_planned) {
            Some(compiled) => self.run_compiled(compiled, is_train),
            None => self.interpret(is_train, monitor, options.times_layers),
        })?;
        *lock(&self.trace) = trace;
        self.finish(self.outputs.iter().filter_map(NDArray::try_array))
    }

    fn run_compiled(&self, compiled: &Compiled, is_train: bool) -> Result<Trace> {
        let outputs = self.outputs.iter().map(NDArray::array).collect::<Result<_>>()?;
        if !is_train {
            let plan = compiled.inference(self.device)?;
            if !has_gradients(&self.bindings) {
                return self.run_plan(&plan, false, self.values(), outputs).map(|_| Trace::Nothing);
            }
            // Random numbers would not come again, and only host memory gives notice of a write.
            let is_repeatable =
                !plan.traits().is_random && !self.device.is_gpu() && !self.values().any(|value| value.is_on_gpu());
            if is_repeatable {
                let inputs = Snapshot::take(self.values())?;
                return self.run_plan(&plan, false, self.values(), outputs).map(|_| Trace::Inputs(inputs));
            }
        }
        let plan = compiled.training(&wanted(&self.bindings))?;
        self.run_plan(&plan, is_train, self.values(), outputs).map(Trace::Saved)
    }

    /// What the training plan would have saved in an inference pass over these inputs. The outputs stay as they are.
    pub(super) fn repeat_inference(&self, plan: &Op, inputs: &Snapshot) -> Result<Vec<Array>> {
        self.run_plan(plan, false, inputs.arrays()?.into_iter(), Vec::new())
    }

    /// Returns all of the plan's outputs. Those that are not among the `outputs` given get new arrays.
    fn run_plan(
        &self,
        plan: &Op,
        is_train: bool,
        inputs: impl Iterator<Item = Array>,
        mut outputs: Vec<Array>,
    ) -> Result<Vec<Array>> {
        if let Some(graph) = plan.downcast::<Training>().map(|training| training.forward().graph()) {
            for &output in &graph.outputs[outputs.len()..] {
                outputs.push(Array::new(graph.spec(output).clone(), self.device)?);
            }
        }
        let targets = outputs.iter().map(|output| (output.clone(), Request::Write));
        dispatch(plan, self.mode(is_train, false).context(self.device), inputs, targets)?;
        Ok(outputs)
    }

    fn interpret(&self, is_train: bool, monitor: Option<Monitor>, times_layers: bool) -> Result<Trace> {
        let inputs = self.inputs();
        let mode = self.mode(is_train, has_gradients(&self.bindings));
        let mut interpreter = Interpreter::new(&self.topology, inputs.clone());
        interpreter.times = times_layers.then(Vec::new);
        interpreter.run_to(usize::MAX, &self.topology, &self.inferred, mode, monitor.as_ref())?;
        *lock(&self.layer_times) = interpreter.times.take();
        let outputs = self.publish(&interpreter)?;
        if !mode.is_recording {
            return Ok(Trace::Nothing);
        }
        let variables = inputs.into_iter().filter(autograd::needs_gradient).collect();
        Ok(Trace::Recorded(Recording { outputs, variables, monitor, visits: interpreter.into_visits() }.into()))
    }

    /// The bound arrays, with their gradients attached.
    fn inputs(&self) -> Vec<NDArray> {
        let inputs = self.bindings.iter().map(|Binding { value, gradient }| {
            let input = NDArray::from(value.clone());
            if let Some((gradient, request)) = gradient {
                autograd::attach_gradient(&input, gradient.clone().into(), Some(*request));
            }
            input
        });
        inputs.collect()
    }

    /// Puts a finished interpreter's results in the output arrays, and returns them.
    fn publish(&self, interpreter: &Interpreter) -> Result<Vec<NDArray>> {
        let results = interpreter.outputs(&self.topology);
        for ((result, output), &value) in results.iter().zip(&self.outputs).zip(&self.topology.outputs) {
            match self.inferred.spec(value) {
                Some(_) => drop(invoke_by_name("_copy", &[], &[result], &[output])?),
                None => output.set_array(result.array()?),
            }
        }
        Ok(results)
    }

    /// Runs an inference pass up to and including a node, and returns how many nodes are left.
    pub fn partial_forward(&self, node: usize) -> Result<usize> {
        let resumed = lock(&self.partial_run).take().filter(|run| run.next_node() <= node);
        let (mut run, monitor) =
            (resumed.unwrap_or_else(|| Interpreter::new(&self.topology, self.inputs())), lock(&self.monitor).clone());
        let (end, mode) = (node.saturating_add(1), self.mode(false, false));
        self.generators.apply(|| run.run_to(end, &self.topology, &self.inferred, mode, monitor.as_ref()))?;
        let left = self.topology.nodes.len() - run.next_node();
        if left == 0 {
            self.publish(&run)?;
        } else {
            *lock(&self.partial_run) = Some(run);
        }
        Ok(left)
    }
}
