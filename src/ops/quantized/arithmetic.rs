//! Elementwise sums and products of levels.

use mxide_graph::prelude::*;

use crate::outcome::{Outcome, Unit};
use crate::rules::{calibration, common_bytes, remaining_dtypes, same_shapes, with_range};
use crate::scalar::{ratio, scalar};
use crate::values::{Quantized, Range, Rescale, steps_of};

fn operands(inputs: &[Value]) -> [Quantized; 2] {
    [Quantized::among(inputs, 0, 2), Quantized::among(inputs, 1, 4)]
}

operator! {
    /// Adds two arrays of bytes. The sum is of bytes if it has a calibrated range, and otherwise of int32.
    "_contrib_quantized_elemwise_add" ("lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max") => struct Add {
        /// The least real value to expect of the sum.
        min_calib_range: Option<f32> = None,
        /// The greatest real value to expect of the sum.
        max_calib_range: Option<f32> = None,
    }
}

impl Signature for Add {
    fn outputs(&self) -> Names {
        with_range()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_shapes(shapes, 2)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let ends = calibration(self.min_calib_range, self.max_calib_range);
        let outcome = Outcome::new(false, ends, common_bytes(dtypes, 2)?);
        remaining_dtypes(dtypes, 2, outcome.dtype())
    }
}

impl Operator for Add {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Add {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (terms, dtype) = (operands(inputs), outputs[0].dtype);
        let range = match calibration(self.min_calib_range, self.max_calib_range) {
            Some(ends) => Range::known(graph, ends),
            None => {
                let extents = terms.map(|term| term.range.extent(graph));
                let extent = scalar(graph, extents, |[a, b]| a + b);
                Range::around_zero(graph, extent)
            }
        };
        let [a, b] = terms.map(|term| {
            let operands = [term.step(graph), range.extent(graph)];
            scalar(graph, operands, move |[step, extent]| step * ratio(steps_of(dtype), extent))
        });
        let data = Rescale { is_rectified: false }.add_to(graph, &[inputs[0], inputs[1], a, b], dtype);
        Ok(Quantized { data, range }.outputs())
    }
}

operator! {
    /// Multiplies two arrays of bytes. The product is of int8 if it has a calibrated range, and otherwise of int32.
    "_contrib_quantized_elemwise_mul" ("lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max") => struct Multiply {
        /// The least real value to expect of the product.
        min_calib_range: Option<f32> = None,
        /// The greatest real value to expect of the product.
        max_calib_range: Option<f32> = None,
        /// Output floats, and no range.
        enable_float_output: bool = false,
    }
}

impl Multiply {
    fn outcome(&self) -> Outcome {
        Outcome::new(self.enable_float_output, calibration(self.min_calib_range, self.max_calib_range), DType::I8)
    }
}

impl Signature for Multiply {
    fn outputs(&self) -> Names {
        self.outcome().names()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_shapes(shapes, 2)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        common_bytes(dtypes, 2).and(remaining_dtypes(dtypes, 2, self.outcome().dtype()))
    }
}

impl Operator for Multiply {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Multiply {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let (factors, unit) = (operands(inputs).map(|factor| factor.real(graph)), Unit::of(graph, operands(inputs)));
        let product = graph.expression(factors, |[a, b]| a * b)?;
        Ok(self.outcome().deliver(graph, product, unit))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Add::def().listed_as(|arguments| arguments.rotate_right(2)), Multiply::def()]
}
