//! An executor's forward pass. Whatever its mode, it leaves what a backward pass needs to differentiate just that pass.

use std::borrow::Cow;

use mxide_tensor::{Result, error, lock};

use super::{Binding, Executor, Recording, Trace};
use crate::compiled::Training;
use crate::imperative::{Hints, Outputs, invoke_for_all};
use crate::schedule::{Grain, Run, Schedule, Watch};
use crate::snapshot::Snapshot;
use crate::{Mode, NDArray, autograd};

const MOST_COPIED_PER_SAVED: usize = 4;
const MOST_COPIED_ANYWAY: usize = 256 << 10;

/// A pass that runs a few nodes at a time.
pub(super) struct PartialRun {
    run: Run<'static>,
    next_node: usize,
}

impl Executor {
    pub fn forward(&self, is_train: bool) -> Result<()> {
        // First, so that the last pass's memory can serve this one.
        self.family.make_room_for(&self.trace, self.outputs.iter().filter_map(NDArray::try_array))?;
        *lock(&self.trace) = Trace::Nothing;
        let trace = self.generators.apply(|| self.run_forward(is_train))?;
        if !matches!(trace, Trace::Nothing) {
            self.family.note(&self.trace, is_train);
        }
        *lock(&self.trace) = trace;
        self.finish(self.outputs.iter().filter_map(NDArray::try_array))
    }

    fn run_forward(&self, is_train: bool) -> Result<Trace> {
        let options = *lock(&self.options);
        let mut watch = Watch::by(lock(&self.monitor).clone());
        watch.times = options.times_layers.then(Vec::new);
        let shows_nodes = watch.monitor.is_some() || options.times_layers || options.is_unfused;
        let schedule = self.schedule(if shows_nodes { Grain::Nodes } else { Grain::Segments })?;

        // A pass that can be repeated later runs as inference, which is faster and saves nothing.
        let is_deferred = self.has_gradients() && !is_train && self.is_worth_repeating(&schedule)?;
        let snapshot = is_deferred.then(|| Snapshot::take(self.values())).transpose()?;
        let mode = self.mode(is_train, self.has_gradients() && !is_deferred);
        let inputs = self.inputs(mode);
        let mut run = Run::new(inputs.iter().map(Cow::Borrowed), watch);
        let outputs = self.publish(&mut run, &schedule, mode)?;
        let Watch { monitor, times, visits } = run.watch;
        if times.is_some() {
            *lock(&self.layer_times) = times;
        }
        Ok(match snapshot {
            Some(snapshot) => Trace::Inputs(snapshot),
            None if mode.is_recording => Trace::Recorded(Recording { inputs, outputs, monitor, visits }.into()),
            None => Trace::Nothing,
        })
    }

    /// Random numbers would not come again, a callback may have state, and only host memory gives notice of a write.
    ///
    /// Repeating needs a copy of each weight that changes meanwhile, which must not be far larger than what it spares.
    fn is_worth_repeating(&self, schedule: &Schedule) -> Result<bool> {
        let is_on_host = !self.placement.device.is_gpu() && !self.values().any(|value| value.is_on_gpu());
        let Some(whole) = schedule.whole().filter(|_| is_on_host) else { return Ok(false) };
        let trained = self.bindings.iter().filter(|binding| binding.gradient.is_some());
        let copied: usize = trained.map(|binding| binding.value.spec().bytes()).sum();
        let saved = whole.training(self.placement.device, self.wanted())?.downcast().map_or(0, Training::saved_bytes);
        Ok(copied <= MOST_COPIED_PER_SAVED * saved + MOST_COPIED_ANYWAY
            && !whole.inference(self.placement.device)?.traits().is_random)
    }

    /// Records an inference pass after the fact, from what its inputs were. The executor's outputs stay as they are.
    pub(super) fn record_again(&self, snapshot: &Snapshot) -> Result<Recording> {
        let schedule = self.schedule(Grain::Segments)?;
        let whole = schedule.whole().ok_or_else(|| error!("the forward pass cannot be repeated"))?;
        let plan = whole.training(self.placement.device, self.wanted())?;
        let earlier: Vec<_> = snapshot.arrays()?.into_iter().map(NDArray::from).collect();
        let hints = Hints { specs: &[], device: Some(self.placement.device) };
        let mut outputs = invoke_for_all(&plan, self.mode(false, false), &Vec::from_iter(&earlier), &[], hints)?;
        // As in MXNet, a gradient that reads an argument finds what that holds now.
        let inputs = self.inputs(self.mode(false, true));
        autograd::record(&plan, &Vec::from_iter(&inputs), &Vec::from_iter(&outputs))?;
        outputs.truncate(self.outputs.len());
        Ok(Recording { inputs, outputs, monitor: None, visits: Vec::new() })
    }

    /// The bound arrays. In a recorded pass, their gradients are attached.
    fn inputs(&self, mode: Mode) -> Vec<NDArray> {
        let input = |Binding { value, gradient }: &Binding| {
            let input = NDArray::from(value.clone());
            if let Some((gradient, request)) = gradient.as_ref().filter(|_| mode.is_recording) {
                autograd::attach_gradient(&input, gradient.clone().into(), Some(*request));
            }
            input
        };
        self.bindings.iter().map(input).collect()
    }

    /// Finishes a run in the output arrays, and returns its results.
    fn publish(&self, run: &mut Run, schedule: &Schedule, mode: Mode) -> Result<Outputs> {
        let typed = schedule.typed();
        // An output whose shape depends on values gets a new array each time.
        let target = |(output, &value): (&NDArray, &usize)| match typed.inferred.spec(value) {
            Some(_) => output.detach(),
            None => NDArray::default(),
        };
        let targets: Vec<_> = self.outputs.iter().zip(&typed.topology.outputs).map(target).collect();
        let results = run.finish(schedule, mode, &Vec::from_iter(&targets))?;
        for (output, target) in self.outputs.iter().zip(&targets) {
            output.set_array(target.array()?);
        }
        Ok(results)
    }

    /// Runs an inference pass up to and including a node, and returns how many nodes are left.
    pub fn partial_forward(&self, node: usize) -> Result<usize> {
        let schedule = self.schedule(Grain::Nodes)?;
        let mode = self.mode(false, false);
        let resumed = lock(&self.partial_run).take().filter(|partial| partial.next_node <= node);
        let start = || Run::new(self.inputs(mode).into_iter().map(Cow::Owned), Watch::default());
        let mut run = resumed.map_or_else(start, |partial| partial.run);
        run.watch.monitor = lock(&self.monitor).clone();

        let next_node = node.saturating_add(1);
        self.generators.apply(|| run.advance(&schedule, next_node, mode))?;
        let left = self.typed.topology.nodes.len().saturating_sub(next_node);
        if left == 0 {
            self.publish(&mut run, &schedule, mode)?;
        } else {
            *lock(&self.partial_run) = Some(PartialRun { run, next_node });
        }
        Ok(left)
    }
}
