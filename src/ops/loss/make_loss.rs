use mxide_graph::prelude::*;

use crate::Normalization;

operator! {
    /// Passes data on and treats it as a loss, whose gradient is constant.
    "MakeLoss" ("data") => pub struct MakeLoss {
        /// The gradient of each element, before normalization.
        grad_scale: f32 = 1.0,
        /// Elements count as valid if they are above this.
        valid_thresh: f32 = 0.0,
        /// Divide the gradient by nothing, by the number of rows, or by the number of valid elements.
        normalization: Normalization = Normalization::Null,
    }
}

impl Signature for MakeLoss {}

impl Operator for MakeLoss {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }

    fn traits(&self) -> Traits {
        Traits::LOSS
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (data, spec, scale) = (g.input(0), g.input_spec(0), f64::from(self.grad_scale));
        let rows = spec.shape.size_of(..spec.shape.len().saturating_sub(1));
        g.set(0, |g| match self.normalization {
            Normalization::Null => Ok(g.constant(scale, spec)),
            Normalization::Batch => Ok(g.constant(scale / rows as f64, spec)),
            Normalization::Valid => {
                // Half precision could not count far enough.
                let data = g.cast(data, spec.dtype.as_float());
                let is_valid = g.expression([data], |[x]| x.gt(f64::from(self.valid_thresh)))?;
                let count = g.sum_to(is_valid, [])?;
                Ok(g.program(Program::new(|[count]| scale / count.max(1.0)), &[count], spec))
            }
        })
    }
}
