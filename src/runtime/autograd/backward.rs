//! The ways to ask for gradients. All differentiate a [`Replay`] of the records.

use std::sync::atomic::Ordering::Relaxed;

use mxide_tensor::{Result, bail, ensure};

use super::replay::{Goal, Head, Replay};
use super::{Record, gradient_format, live_origin};
use crate::{Array, Mode, NDArray, Request};

/// Computes gradients of the heads, each of which may come with its own gradient. They are returned for `variables`,
/// or if there are none, stored for every array with a gradient attached. `mode.is_recording` records this pass too.
pub fn backward(heads: &[Head], variables: &[&NDArray], mode: Mode, retain_graph: bool) -> Result<Vec<NDArray>> {
    let replay = Replay::of(heads, mode)?;
    if variables.is_empty() {
        return store_attached(replay, retain_graph).map(|()| Vec::new());
    }
    gradients_of(replay, variables, retain_graph)
}

fn gradients_of(mut replay: Replay, variables: &[&NDArray], retain_graph: bool) -> Result<Vec<NDArray>> {
    let mut goals = Vec::new();
    for (index, variable) in variables.iter().enumerate() {
        let can_have_gradient = live_origin(variable)
            .is_some_and(|origin| matches!(*origin.record, Record::Variable { .. }) || origin.record.needs_gradient());
        let Some(value) = replay.find(variable)?.filter(|_| can_have_gradient) else {
            bail!("variable {index} has no gradient attached, or the heads do not depend on it")
        };
        let array = variable.array()?;
        let gradient = Array::with_format(gradient_format(variable), array.spec().clone(), array.device())?;
        goals.push(Goal { of: Some(value), target: (gradient, Request::Write) });
    }
    replay.differentiate(goals, retain_graph)
}

fn store_attached(replay: Replay, retain_graph: bool) -> Result<()> {
    let records = replay.records().to_vec();
    let mut goals = Vec::new();
    let mut attached = Vec::new();
    for record in &records {
        let Record::Variable { gradient, request: Some(request), is_fresh, .. } = &**record else { continue };
        let value = replay.value_of_variable(record);
        let target = gradient.array()?;
        let spec = replay.spec(value);
        ensure!(spec == target.spec(), "a variable is {spec}, but its gradient array is {}", target.spec());
        goals.push(Goal { of: Some(value), target: (target, *request) });
        attached.push((gradient, is_fresh));
    }
    ensure!(!goals.is_empty(), "no input of the computational graph has a gradient attached");
    let results = replay.differentiate(goals, retain_graph)?;
    for ((gradient, is_fresh), result) in attached.into_iter().zip(results) {
        if let Some(origin) = result.origin() {
            gradient.set_origin(origin);
        }
        is_fresh.store(true, Relaxed);
    }
    Ok(())
}

/// Puts each array's gradient in its target, which may have another type, and keeps the graph. An array that no
/// gradient reaches has one of zeros.
pub(crate) fn backward_into(heads: &[Head], targets: &[(&NDArray, (Array, Request))], mode: Mode) -> Result<()> {
    let mut replay = Replay::of(heads, mode)?;
    let mut goals = Vec::new();
    for (array, target) in targets {
        let of = replay.find(array)?.filter(|_| super::needs_gradient(array));
        goals.push(Goal { of, target: target.clone() });
    }
    replay.differentiate(goals, true).map(drop)
}
