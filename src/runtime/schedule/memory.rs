//! How much memory a pass through a schedule takes.

use mxide_tensor::{Device, Result, Spec};

use super::{Schedule, Step};
use crate::Plan;
use crate::compiled::Training;

/// In bytes.
#[derive(Default)]
struct Footprint {
    /// The step's outputs, and what it saves for a backward pass.
    results: usize,
    /// What it takes only while it, or its backward pass, runs.
    workspace: usize,
}

impl Schedule {
    /// The peak in bytes, without the bound arrays. `wanted` says which variables have a gradient. Values whose shapes
    /// depend on data are not counted.
    pub fn peak_bytes(&self, device: Device, wanted: &[bool]) -> Result<usize> {
        let is_training = wanted.contains(&true);
        let mut needs_gradient = wanted.to_vec();
        let mut register_bytes = vec![0; wanted.len()];
        let mut held = 0;
        let mut peak = 0;
        for step in &self.steps {
            let wanted: Vec<_> = step.inputs.iter().map(|&input| needs_gradient[input]).collect();
            needs_gradient.resize(step.outputs.end, wanted.contains(&true));
            register_bytes.extend(step.values.iter().map(|&value| self.bytes_of(value)));
            let footprint = self.footprint(step, device, wanted)?;
            held += footprint.results;
            peak = peak.max(held + footprint.workspace);
            if !is_training {
                held -= step.released.iter().map(|&register| register_bytes[register]).sum::<usize>();
            }
        }
        Ok(peak)
    }

    fn bytes_of(&self, value: usize) -> usize {
        self.typed.inferred.spec(value).as_ref().map_or(0, Spec::bytes)
    }

    fn footprint(&self, step: &Step, device: Device, wanted: Vec<bool>) -> Result<Footprint> {
        let outputs = step.values.iter().map(|&value| self.bytes_of(value)).sum();
        let Some(compiled) = step.segment.as_ref().and_then(|segment| segment.foreseen()) else {
            return Ok(Footprint { results: outputs, workspace: 0 });
        };
        let device = self.typed.device_of(step.nodes.end - 1).unwrap_or(device);
        if !wanted.contains(&true) {
            let workspace = compiled.inference(device)?.downcast().map_or(0, Plan::workspace_bytes);
            return Ok(Footprint { results: outputs, workspace });
        }
        let training = compiled.training(device, wanted)?;
        let footprint = |training: &Training| Footprint {
            results: outputs + training.saved_bytes(),
            workspace: training.workspace_bytes(),
        };
        Ok(training.downcast().map(footprint).unwrap_or_default())
    }
}
