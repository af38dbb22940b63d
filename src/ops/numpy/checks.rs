//! Operators that answer one question about their inputs.

use mxide_graph::prelude::*;
use mxide_tensor::Bool;

/// An operator whose output is the boolean scalar that a function gives.
struct Question<F>(F);

impl<F: Fn(&[Tensor]) -> Result<bool> + Send + Sync + 'static> Signature for Question<F> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, Shape::default())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::Bool)
    }
}

impl<F: Fn(&[Tensor]) -> Result<bool> + Send + Sync + 'static> Operator for Question<F> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&[Tensor]) -> Result<bool> + Send + Sync + 'static> Kernel for Question<F> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs[0].store(&[Bool(self.0(inputs)?.into())]);
        Ok(())
    }
}

params! {
    struct Constraint {
        /// The error's message.
        msg: String = "Constraint violated.".into(),
    }
}

fn all_hold(Constraint { msg }: Constraint) -> impl Operator {
    Question(move |inputs: &[Tensor]| {
        ensure!(!inputs[0].cast::<Bool>()?.contains(&Bool(0)), Value: "{msg}");
        Ok(true)
    })
}

fn overlap(inputs: &[Tensor]) -> Result<bool> {
    let [a, b] = [0, 1].map(|input| inputs[input].bytes.as_ptr_range());
    Ok(a.start.max(b.start) < a.end.min(b.end))
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new("_npx_constraint_check", "True, or a ValueError if an element is false.", &["input"], all_hold),
        OpDef::new("_npi_share_memory", "Whether two arrays overlap in memory.", &["a", "b"], |()| Question(overlap)),
    ]
}
