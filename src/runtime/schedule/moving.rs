//! Carries a value to the device of the step that reads it, and its gradient back.

use mxide_graph::builtin::Expression;
use mxide_graph::prelude::*;
use mxide_tensor::Device;

use crate::{Array, Mode, NDArray, Procedural, Procedure, autograd, dispatch};

const NAME: &str = "_move";

/// A copy on a device, unless the array can be read there as it is.
pub fn to(device: Device, mode: Mode, input: &NDArray) -> Result<Option<NDArray>> {
    let array = input.array()?;
    // All CPU devices share one memory, which sparse arrays never leave.
    let is_local = array.device() == device || !(array.device().is_gpu() || device.is_gpu());
    if is_local || array.format().is_sparse() {
        return Ok(None);
    }
    let source = array.device();
    let copy = Array::new(array.spec().clone(), device)?;
    let identity = Op::internal(NAME, Expression(Program::new(|[x]| x)));
    dispatch(&identity, mode.context(device), [array], [copy.clone()])?;
    let copy = NDArray::from(copy);
    if mode.is_recording {
        autograd::record(&Op::internal(NAME, MovedFrom(source)), &[input], &[&copy])?;
    }
    Ok(Some(copy))
}

/// A move that has happened, as autograd keeps it.
struct MovedFrom(Device);

impl GivenOutputs for MovedFrom {}

impl Operator for MovedFrom {
    fn compute(&self) -> Compute<'_> {
        Compute::Recorded
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let spec = g.input_spec(0);
        g.set(0, |g| Ok(g.add_one(NAME, Procedural::new(MoveTo(self.0)), &[dy], spec)))
    }
}

struct MoveTo(Device);

impl Signature for MoveTo {}

impl Procedure for MoveTo {
    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        Ok(vec![to(self.0, mode, inputs[0])?.unwrap_or_else(|| inputs[0].detach())])
    }
}
