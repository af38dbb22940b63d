//! An executor's backward pass.

use mxide_graph::builtin::Formula;
use mxide_graph::prelude::*;
use mxide_tensor::lock;

use super::{Executor, Trace, has_gradients, wanted};
use crate::compiled::{Source, Training};
use crate::interpret::Visit;
use crate::{Array, Mode, Monitor, NDArray, Request, autograd, dispatch};

pub(super) fn backward_of(plan: &Op) -> Result<&(Op, Vec<Source>)> {
    let training = plan.downcast::<Training>().ok_or_else(|| error!("the plan cannot be differentiated"))?;
    training.backward.as_ref().map_err(Clone::clone)
}

impl Executor {
    /// Computes the arguments' gradients. An output without a head gradient gets ones.
    pub fn backward(&self, head_gradients: &[Option<NDArray>], is_train: bool) -> Result<()> {
        if !has_gradients(&self.bindings) {
            return Ok(());
        }
        if matches!(*lock(&self.trace), Trace::Nothing) {
            self.forward(false)?;
        }
        let trace = lock(&self.trace).clone();
        let mode = self.mode(is_train, false);
        let head = |index: usize| head_gradients.get(index).and_then(Option::as_ref);
        match (trace, &self.compiled) {
            (Trace::Saved(saved), Some(compiled)) => {
                self.run_backward_plan(&compiled.training(&wanted(&self.bindings))?, mode, &saved, head)
            }
            (Trace::Inputs(inputs), Some(compiled)) => {
                let plan = compiled.training(&wanted(&self.bindings))?;
                self.run_backward_plan(&plan, mode, &self.repeat_inference(&plan, &inputs)?, head)
            }
            (Trace::Recorded(recording), _) => {
                let heads = recording.outputs.iter().enumerate().filter(|(_, output)| autograd::needs_gradient(output));
                self.replay(mode, &heads.map(|(index, output)| (output, head(index))).collect::<Vec<_>>(), &recording)
            }
            (Trace::Displaced, _) => {
                bail!(
                    "an executor that shares this one's memory has run since its last backward pass; run forward again"
                )
            }
            _ => bail!("there was no forward pass"),
        }?;
        self.family.note_differentiated(&self.trace);
        self.finish(self.gradients().map(|(_, (gradient, _))| gradient.clone()))
    }

    fn gradients(&self) -> impl Iterator<Item = (&Array, &(Array, Request))> {
        self.bindings.iter().filter_map(|binding| Some((&binding.value, binding.gradient.as_ref()?)))
    }

    fn run_backward_plan<'a>(
        &self,
        plan: &Op,
        mode: Mode,
        saved: &[Array],
        head: impl Fn(usize) -> Option<&'a NDArray>,
    ) -> Result<()> {
        let (backward, sources) = backward_of(plan)?;
        let input = |source: &Source| match *source {
            Source::Input(index) => Ok(self.bindings[index].value.clone()),
            Source::Output(index) => Ok(saved[index].clone()),
            Source::Gradient(index) => autograd::head_gradient(head(index), &saved[index])?.array(),
        };
        let inputs: Vec<_> = sources.iter().map(input).collect::<Result<_>>()?;
        // A gradient array of another type than its argument's is filled from a temporary.
        let target = |(value, target): (&Array, &(Array, Request))| match value.spec() == target.0.spec() {
            true => Ok(target.clone()),
            false => Array::new(value.spec().clone(), self.device).map(|temporary| (temporary, Request::Write)),
        };
        let targets: Vec<_> = self.gradients().map(target).collect::<Result<_>>()?;
        crate::plan::dispatch_backward(backward, mode.context(self.device), inputs, &targets)?;
        let mut converted =
            targets.into_iter().zip(self.gradients()).filter(|(used, (_, target))| used.0.spec() != target.0.spec());
        converted.try_for_each(|((temporary, _), (_, target))| self.store(mode, temporary, target))
    }

    fn store(&self, mode: Mode, gradient: Array, target: &(Array, Request)) -> Result<()> {
        let copy = Op::internal("_formula", Formula(Program::new(|[x]| x)));
        dispatch(&copy, mode.context(self.device), [gradient], [target.clone()])
    }

    /// Differentiates a pass that ran node by node, and shows a monitor the gradient of each node's inputs.
    fn replay(&self, mode: Mode, heads: &[(&NDArray, Option<&NDArray>)], recording: &Recording) -> Result<()> {
        let watched = recording.visits.iter().rev().flat_map(|visit| &visit.inputs);
        let asked: Vec<_> = recording.variables.iter().chain(watched).collect();
        let mut gradients = autograd::gradients_or_zeros(heads, &asked, mode)?.into_iter();
        for ((_, target), gradient) in self.gradients().zip(gradients.by_ref()) {
            self.store(mode, gradient.array()?, target)?;
        }
        for (visit, monitor) in recording.visits.iter().rev().zip(recording.monitor.iter().cycle()) {
            for (name, gradient) in Names::outputs(visit.inputs.len()).iter().zip(gradients.by_ref()) {
                (monitor.callback)(&format!("{}_backward_{name}", visit.name), "", gradient);
            }
        }
        Ok(())
    }
}

/// A forward pass that autograd recorded.
pub(super) struct Recording {
    pub outputs: Vec<NDArray>,
    /// The arguments that have gradients.
    pub variables: Vec<NDArray>,
    pub monitor: Option<Monitor>,
    /// The nodes that the monitor saw.
    pub visits: Vec<Visit>,
}
