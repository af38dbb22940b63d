//! Those who look at each node of a run: a monitor, and a clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mxide_graph::Topology;
use mxide_tensor::Result;

use crate::imperative::Outputs;
use crate::{Mode, NDArray};

/// Takes a value's name, its operator's name and the value.
type Callback = dyn Fn(&str, &str, NDArray) + Send + Sync;

/// Watches a graph's values as they are computed.
#[derive(Clone)]
pub struct Monitor {
    pub callback: Arc<Callback>,
    pub sees_inputs: bool,
    /// Whether an input that is a variable is shown under that name as well.
    pub sees_variables: bool,
}

/// A node that a monitor saw while recording, and will see the gradients of.
pub struct Visit {
    pub name: Arc<str>,
    pub inputs: Vec<NDArray>,
}

pub type LayerTimes = Vec<(Arc<str>, Duration)>;

#[derive(Default)]
pub struct Watch {
    pub monitor: Option<Monitor>,
    /// If there is a list, each node is waited for and timed.
    pub times: Option<LayerTimes>,
    pub visits: Vec<Visit>,
}

impl Watch {
    pub fn by(monitor: Option<Monitor>) -> Self {
        Self { monitor, ..Self::default() }
    }

    /// Looks at a node before and after `call` has computed it.
    pub(super) fn around(
        &mut self,
        topology: &Topology,
        index: usize,
        mode: Mode,
        inputs: &[&NDArray],
        call: impl FnOnce() -> Result<Outputs>,
    ) -> Result<Outputs> {
        let node = &topology.nodes[index];
        if let Some(monitor) = self.monitor.as_ref().filter(|monitor| monitor.sees_inputs) {
            monitor.show_inputs(topology, index, inputs);
        }
        let outputs = match &mut self.times {
            Some(times) => {
                let wait = |array: &NDArray| array.array()?.wait_to_read();
                inputs.iter().copied().try_for_each(wait)?;
                let start = Instant::now();
                let outputs = call()?;
                outputs.iter().try_for_each(wait)?;
                times.push((node.name.clone(), start.elapsed()));
                outputs
            }
            None => call()?,
        };
        let Some((monitor, op)) = self.monitor.as_ref().zip(node.op.as_ref()) else { return Ok(outputs) };
        if mode.is_recording {
            let inputs = inputs.iter().map(|&input| input.clone()).collect();
            self.visits.push(Visit { name: node.name.clone(), inputs });
        }
        for (index, output) in outputs.iter().enumerate() {
            (monitor.callback)(&node.output_name(index), op.name(), output.detach());
        }
        Ok(outputs)
    }
}

impl Monitor {
    fn show_inputs(&self, topology: &Topology, index: usize, inputs: &[&NDArray]) {
        let node = &topology.nodes[index];
        let Some(op) = &node.op else { return };
        let names = op.monitored_input_names();
        for ((input, name), &value) in inputs.iter().zip(names.iter()).zip(&node.inputs) {
            let source = topology.origin(value).0;
            if source.op.is_none() && self.sees_variables {
                (self.callback)(&source.name, "null", input.detach());
            }
            (self.callback)(&format!("{}_{name}", node.name), op.name(), input.detach());
        }
    }
}
