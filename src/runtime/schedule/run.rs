//! One pass through a schedule.

use std::borrow::Cow;

use mxide_tensor::{Device, Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Register, Schedule, Step, Watch, moving};
use crate::imperative::{Hints, Outputs, copy_of, deliver_one, invoke_for_all};
use crate::{Mode, NDArray};

pub struct Run<'a> {
    pub watch: Watch,
    /// The variables are borrowed where they can be, since recording leaves a mark on the arrays that it reads.
    registers: Vec<Option<Cow<'a, NDArray>>>,
    next_step: usize,
}

impl<'a> Run<'a> {
    /// `inputs` has an array for each variable.
    pub fn new(inputs: impl IntoIterator<Item = Cow<'a, NDArray>>, watch: Watch) -> Self {
        Self { watch, registers: inputs.into_iter().map(Some).collect(), next_step: 0 }
    }

    /// Runs the steps that start before a node.
    pub fn advance(&mut self, schedule: &Schedule, end: usize, mode: Mode) -> Result<()> {
        while let Some(step) = schedule.steps.get(self.next_step).filter(|step| step.nodes.start < end) {
            self.take_step(schedule, step, mode, &[])?;
        }
        Ok(())
    }

    /// Runs the steps that are left, and returns the outputs. `given` is as for [`invoke`](crate::invoke).
    pub fn finish(&mut self, schedule: &Schedule, mode: Mode, given: &[&NDArray]) -> Result<Outputs> {
        if schedule.is_whole {
            self.take_step(schedule, &schedule.steps[0], mode, given)?;
            let outputs = self.registers.drain(schedule.steps[0].outputs.clone());
            return Ok(outputs.flatten().map(Cow::into_owned).collect());
        }
        // Only the last step may write to the given arrays, since any of them may also be an input.
        let mut written = FxHashMap::<Register, usize>::default();
        if let Some(last) = schedule.steps.last().filter(|last| last.segment.is_some() && !given.is_empty()) {
            self.advance(schedule, last.nodes.start, mode)?;
            let reads_later = |register: &Register| !last.outputs.contains(register);
            if !schedule.outputs.iter().any(reads_later) {
                written.extend(schedule.outputs.iter().enumerate().map(|(position, &register)| (register, position)));
                let targets: Vec<_> = last.outputs.clone().map(|register| given[written[&register]]).collect();
                self.take_step(schedule, last, mode, &targets)?;
            }
        }
        self.advance(schedule, usize::MAX, mode)?;

        // As in MXNet, an output that is an input shares its memory, and one that repeats is a copy.
        let mut outputs = Outputs::new();
        let mut seen = FxHashSet::default();
        for (position, register) in schedule.outputs.iter().enumerate() {
            let value =
                self.registers[*register].as_deref().ok_or_else(|| error!("output {position} was not computed"))?;
            let is_repeat = !seen.insert(register);
            let output = match given.get(position) {
                None if is_repeat => copy_of(value, mode)?,
                _ if *register < schedule.typed.inputs.len() => value.alias(mode)?,
                _ => value.clone(),
            };
            if let Some(given) = given.get(position).filter(|_| written.get(register) != Some(&position)) {
                deliver_one(&output, given)?;
            }
            outputs.push(output);
        }
        Ok(outputs)
    }

    fn take_step(&mut self, schedule: &Schedule, step: &Step, mode: Mode, given: &[&NDArray]) -> Result<()> {
        self.next_step += 1;
        let typed = &*schedule.typed;
        let device = typed.device_of(step.nodes.end - 1);
        let inputs: Vec<_> = step.inputs.iter().filter_map(|&input| self.registers[input].as_deref()).collect();
        let outputs = match &step.segment {
            Some(segment) => {
                let of_first_input = || inputs.first()?.try_array().map(|first| first.device());
                let plan_device = device.or_else(of_first_input).unwrap_or(Device::CPU);
                let plan = segment.plan(typed, mode.for_inputs(&inputs), plan_device, &inputs)?;
                let hints = Hints { specs: &[], device };
                with_local_inputs(schedule, &plan, mode, device, &inputs, |inputs| {
                    invoke_for_all(&plan, mode, inputs, given, hints)
                })?
            }
            None => {
                let node = &typed.topology.nodes[step.nodes.start];
                let op = node.op.as_ref().expect("a variable is no step");
                let specs: Vec<_> = node.outputs.clone().map(|value| typed.inferred.spec(value)).collect();
                let hints = Hints { specs: &specs, device };
                let call = |inputs: &[&NDArray]| {
                    invoke_for_all(op, mode, inputs, &[], hints).map_err(|error| op.blame(error, &node.name))
                };
                self.watch.around(&typed.topology, step.nodes.start, mode, &inputs, || {
                    with_local_inputs(schedule, op, mode, device, &inputs, call)
                })?
            }
        };
        // A plan's hidden outputs go, and an inference twin leaves out those of its operator.
        self.registers.extend(outputs.into_iter().map(|output| Some(Cow::Owned(output))));
        self.registers.resize(step.outputs.end, None);
        step.released.iter().for_each(|&register| self.registers[register] = None);
        Ok(())
    }
}

/// Calls with the inputs on the step's device. Those that the operator writes to stay where they are.
fn with_local_inputs(
    schedule: &Schedule,
    op: &mxide_graph::Op,
    mode: Mode,
    device: Option<Device>,
    inputs: &[&NDArray],
    call: impl FnOnce(&[&NDArray]) -> Result<Outputs>,
) -> Result<Outputs> {
    let Some(device) = device.filter(|_| schedule.is_spread) else { return call(inputs) };
    let mut moved: Vec<_> = inputs.iter().map(|&input| Cow::Borrowed(input)).collect();
    for (_, input) in moved.iter_mut().enumerate().filter(|(index, _)| !op.mutated().contains(index)) {
        if let Some(copy) = moving::to(device, mode, input)? {
            *input = Cow::Owned(copy);
        }
    }
    call(&moved.iter().map(|input| &**input).collect::<Vec<_>>())
}
