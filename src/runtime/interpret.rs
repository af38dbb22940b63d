//! Runs a symbol node by node. It serves what a plan cannot: monitors, and shapes that depend on values.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mxide_graph::{Inferred, Names, Topology};
use mxide_tensor::Result;

use crate::imperative::invoke_for_all;
use crate::{Mode, NDArray};

/// Watches a graph's values as they are computed.
#[derive(Clone)]
pub struct Monitor {
    /// Takes the value's name, the operator's name and the value.
    #[allow(clippy::type_complexity)]
    pub callback: Arc<dyn Fn(&str, &str, NDArray) + Send + Sync>,
    pub sees_inputs: bool,
    /// Whether an input that is a variable is shown under that name as well.
    pub sees_variables: bool,
}

/// MXNet's monitors name these operators' inputs by position, and programs match on that.
const SHOWN_BY_POSITION: [&str; 2] = ["Activation", "SoftmaxActivation"];

/// A node that a monitor saw while recording, and will see the gradients of.
pub struct Visit {
    pub name: Arc<str>,
    pub inputs: Vec<NDArray>,
}

pub type LayerTimes = Vec<(Arc<str>, Duration)>;

pub struct Interpreter {
    /// If there is a list, each node is waited for and timed.
    pub times: Option<LayerTimes>,
    visits: Vec<Visit>,
    values: Vec<Option<Arc<NDArray>>>,
    uses_left: Vec<usize>,
    next_node: usize,
}

impl Interpreter {
    /// `inputs` has an array for each variable.
    pub fn new(topology: &Topology, inputs: impl IntoIterator<Item = NDArray>) -> Self {
        let (mut values, mut uses_left) = (vec![None; topology.value_count()], vec![0; topology.value_count()]);
        topology.variables.iter().zip(inputs).for_each(|(variable, input)| values[variable.value] = Some(input.into()));
        topology
            .nodes
            .iter()
            .flat_map(|node| &node.inputs)
            .chain(&topology.outputs)
            .for_each(|&value| uses_left[value] += 1);
        Self { times: None, visits: Vec::new(), values, uses_left, next_node: 0 }
    }

    pub fn into_visits(self) -> Vec<Visit> {
        self.visits
    }

    pub fn next_node(&self) -> usize {
        self.next_node
    }

    /// Runs the nodes before `end`.
    pub fn run_to(
        &mut self,
        end: usize,
        topology: &Topology,
        inferred: &Inferred,
        mode: Mode,
        monitor: Option<&Monitor>,
    ) -> Result<()> {
        while self.next_node < end.min(topology.nodes.len()) {
            let node = &topology.nodes[self.next_node];
            self.next_node += 1;
            let Some(op) = &node.op else { continue };
            let inputs: Vec<&NDArray> = node.inputs.iter().filter_map(|&input| self.values[input].as_deref()).collect();
            if let Some(monitor) = monitor.filter(|monitor| monitor.sees_inputs) {
                let positions = Names::numbered("input", inputs.len());
                let names = if SHOWN_BY_POSITION.contains(&op.name()) { &positions } else { op.input_names() };
                for ((input, name), &value) in inputs.iter().zip(names.iter()).zip(&node.inputs) {
                    let source = topology.origin(value).0;
                    if source.op.is_none() && monitor.sees_variables {
                        (monitor.callback)(&source.name, "null", input.detach());
                    }
                    (monitor.callback)(&format!("{}_{name}", node.name), op.name(), input.detach());
                }
            }
            let known: Vec<_> = node.outputs.clone().map(|value| inferred.spec(value)).collect();
            let wait = |array: &NDArray| array.array()?.wait_to_read();
            let start =
                self.times.is_some().then(|| inputs.iter().copied().try_for_each(wait).map(|()| Instant::now()));
            let outputs =
                invoke_for_all(op, mode, &inputs, &[], &known).map_err(|error| op.blame(error, &node.name))?;
            if let Some((times, start)) = self.times.as_mut().zip(start.transpose()?) {
                outputs.iter().try_for_each(wait)?;
                times.push((node.name.clone(), start.elapsed()));
            }
            if monitor.is_some() && mode.is_recording {
                self.visits.push(Visit { name: node.name.clone(), inputs: inputs.into_iter().cloned().collect() });
            }
            for ((index, value), output) in node.outputs.clone().enumerate().zip(outputs) {
                if let Some(monitor) = monitor {
                    (monitor.callback)(&node.output_name(index), op.name(), output.detach());
                }
                self.values[value] = (self.uses_left[value] > 0).then(|| output.into());
            }
            for &input in &node.inputs {
                self.uses_left[input] -= 1;
                self.values[input].take_if(|_| self.uses_left[input] == 0);
            }
        }
        Ok(())
    }

    /// The graph's outputs, once every node has run.
    pub fn outputs(&self, topology: &Topology) -> Vec<NDArray> {
        topology.outputs.iter().map(|&output| self.values[output].as_deref().cloned().unwrap_or_default()).collect()
    }
}
