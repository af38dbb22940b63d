//! An executor's backward pass, which is autograd's.

use std::sync::Arc;

use mxide_graph::Names;
use mxide_tensor::{Result, bail, lock};

use super::{Executor, Trace};
use crate::imperative::Outputs;
use crate::schedule::Visit;
use crate::{Array, Monitor, NDArray, Request, autograd};

/// A forward pass that autograd recorded.
pub(super) struct Recording {
    /// One for each binding.
    pub inputs: Vec<NDArray>,
    pub outputs: Outputs,
    pub monitor: Option<Monitor>,
    /// The nodes that the monitor saw.
    pub visits: Vec<Visit>,
}

impl Executor {
    /// Computes the arguments' gradients. An output without a head gradient gets ones.
    pub fn backward(&self, head_gradients: &[Option<NDArray>], is_train: bool) -> Result<()> {
        if !self.has_gradients() {
            return Ok(());
        }
        let recording = self.recording()?;
        let head_gradient = |index: usize| head_gradients.get(index).and_then(Option::as_ref);
        let outputs = recording.outputs.iter().enumerate().filter(|(_, output)| autograd::needs_gradient(output));
        let heads: Vec<_> = outputs.map(|(index, output)| (output, head_gradient(index))).collect();

        let bound = recording.inputs.iter().zip(&self.bindings);
        let mut targets: Vec<_> =
            bound.filter_map(|(input, binding)| Some((input, binding.gradient.clone()?))).collect();
        let argument_count = targets.len();
        // A monitor sees the gradient of each node's inputs, from the last node to the first.
        for input in recording.visits.iter().rev().flat_map(|visit| &visit.inputs) {
            let like = input.array()?;
            targets.push((input, (Array::new(like.spec().clone(), like.device())?, Request::Write)));
        }
        autograd::backward_into(&heads, &targets, self.mode(is_train, false))?;

        let mut gradients = targets.into_iter().map(|(_, (gradient, _))| gradient);
        let of_arguments: Vec<_> = gradients.by_ref().take(argument_count).collect();
        if let Some(monitor) = &recording.monitor {
            for visit in recording.visits.iter().rev() {
                for (name, gradient) in Names::outputs(visit.inputs.len()).iter().zip(gradients.by_ref()) {
                    (monitor.callback)(&format!("{}_backward_{name}", visit.name), "", gradient.into());
                }
            }
        }
        self.family.note(&self.trace, false);
        self.finish(of_arguments.into_iter())
    }

    /// The last forward pass, or a first one.
    fn recording(&self) -> Result<Arc<Recording>> {
        if matches!(*lock(&self.trace), Trace::Nothing) {
            self.forward(false)?;
        }
        let trace = lock(&self.trace).clone();
        match trace {
            Trace::Recorded(recording) => Ok(recording),
            Trace::Inputs(snapshot) => self.record_again(&snapshot).map(Arc::new),
            Trace::Displaced => {
                bail!("an executor that shares this one's memory has run since its forward pass; run forward again")
            }
            Trace::Nothing => bail!("there was no forward pass"),
        }
    }
}
