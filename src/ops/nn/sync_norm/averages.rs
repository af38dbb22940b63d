//! Updates the moving statistics when the backward pass comes by, as BatchNorm does.

use mxide_graph::builtin::Expression;
use mxide_graph::prelude::*;
use mxide_runtime::{Mode, NDArray, Procedural, Procedure, autograd, dispatch};

use super::NAME;

/// Its inputs are an array that it passes on, the batch's mean and variance, and the moving mean and variance.
#[derive(Clone)]
pub struct Averages {
    blend: Op,
}

impl Averages {
    pub fn new(momentum: f32) -> Self {
        let kept = f64::from(momentum);
        let blend = Program::new(|[moving, latest]| moving * kept + latest * (1.0 - kept));
        Self { blend: Op::internal(NAME, Expression(blend)) }
    }

    /// Gives `output` again, as an array whose gradient brings the update with it.
    pub fn record(&self, output: &NDArray, latest: [&NDArray; 2], moving: [&NDArray; 2]) -> Result<NDArray> {
        let tracked = output.detach();
        let inputs = [output, latest[0], latest[1], moving[0], moving[1]];
        autograd::record(&Op::internal(NAME, self.clone()), &inputs, &[&tracked])?;
        Ok(tracked)
    }
}

impl Signature for Averages {}

impl Operator for Averages {
    fn compute(&self) -> Compute<'_> {
        Compute::Recorded
    }

    fn traits(&self) -> Traits {
        Traits { has_stateful_gradient: true, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let mut operands = g.inputs();
        operands[0] = g.grad(0);
        let spec = g.input_spec(0);
        g.set(0, |g| Ok(g.add_one(NAME, Procedural::new(self.clone()), &operands, spec)))
    }
}

impl Procedure for Averages {
    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        if mode.is_training {
            for (latest, moving) in inputs[1..3].iter().zip(&inputs[3..]) {
                let (latest, moving) = (latest.array()?, moving.array()?);
                let context = mode.context(moving.device());
                dispatch(&self.blend, context, [moving.clone(), latest], [moving])?;
            }
        }
        Ok(vec![inputs[0].detach()])
    }
}
