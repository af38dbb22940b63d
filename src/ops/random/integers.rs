//! Uniform integers.

use mxide_graph::prelude::*;

use crate::samplers::set_output_type;
use crate::source::{below, fill, random_traits};

operator! {
    /// Integers from low up to but not including high, all equally likely.
    "_random_randint" | "_npi_random_randint" | "random_randint" () => pub struct RandInt {
        /// The least result.
        low: i64,
        /// One more than the greatest result.
        high: i64,
        /// The result's shape.
        shape: MaybeDims = MaybeDims(None),
        /// The result's device, such as cpu(0). Only imperative calls use it.
        ctx: String = String::new(),
        /// The result's type; int32 unless it is given or inferred.
        dtype: TypeOrNone<{ types::of(&[DType::I32, DType::I64]) }> = TypeOrNone(None),
    }
}

impl Operator for RandInt {
    fn traits(&self) -> Traits {
        random_traits()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output_to_param(0, self.shape.0.as_ref())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        set_output_type(dtypes, self.dtype.0, DType::I32)
    }

    fn cpu(&self, context: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let Self { low, high, .. } = *self;
        ensure!(low < high, "the range is empty: low ({low}) must be less than high ({high})");
        let draw = |stream: &mut _| low.wrapping_add_unsigned(below(stream, high.abs_diff(low)));
        if outputs[0].dtype == DType::I64 {
            fill(context, outputs[0].data(), |stream, _| draw(stream));
        } else {
            let fits = [low, high - 1].into_iter().all(|bound| i32::try_from(bound).is_ok());
            ensure!(fits, "the range from low ({low}) to high ({high}) does not fit int32");
            fill(context, outputs[0].data(), |stream, _| draw(stream) as i32);
        }
        Ok(())
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}
