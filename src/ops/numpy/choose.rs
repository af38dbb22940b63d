//! Choosing between two broadcast operands by a condition.

use mxide_graph::prelude::*;
use mxide_ops_elementwise::broadcast_inputs;

use crate::recipe::{Composed, Recipe};

params! {
    struct OneScalar {
        /// The operand that is not an array.
        scalar: Scalar = Scalar::Integer(0),
    }
}

params! {
    struct TwoScalars {
        /// The result where the condition holds.
        x: Scalar = Scalar::Integer(0),
        /// The result elsewhere.
        y: Scalar = Scalar::Integer(0),
    }
}

/// The two sides. One that is no scalar is the next input after the condition.
pub struct Where(pub [Option<Scalar>; 2]);

impl Recipe for Where {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if shapes.input_count() == 1 { shapes.all_same() } else { broadcast_inputs(shapes) }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match dtypes.input_count() {
            1 => dtypes.set_output(0, DType::F32),
            count => dtypes.same(1..count, [0]),
        }
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let (mut inputs, dtype) = (inputs.to_vec(), inputs.get(1).map_or(DType::F32, |&side| graph.dtype(side)));
        // A condition of floats would make the formula round large integers.
        if dtype == DType::I64 {
            inputs[0] = graph.cast(inputs[0], DType::Bool);
        }
        let shape = inputs.iter().try_fold(Shape::default(), |shape, &input| shape.broadcast(&graph.shape(input)))?;
        let program = Program::trace(inputs.len(), |operands| {
            let side = |scalar: Option<Scalar>, input: usize| scalar.map_or_else(|| operands[input], Expr::from);
            vec![select(operands[0], side(self.0[0], 1), side(self.0[1], operands.len() - 1))]
        });
        Ok(graph.program(program, &inputs, Spec::new(shape, dtype)).alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let about = "The first operand where condition is not 0, and the second elsewhere.";
    let choose = |x, y| Composed(Where([x, y]));
    vec![
        OpDef::new("_npi_where", about, &["condition", "x", "y"], move |()| choose(None, None)),
        OpDef::new("_npi_where_lscalar", about, &["condition", "x"], move |OneScalar { scalar }| {
            choose(Some(scalar), None)
        }),
        OpDef::new("_npi_where_rscalar", about, &["condition", "y"], move |OneScalar { scalar }| {
            choose(None, Some(scalar))
        }),
        OpDef::new("_npi_where_scalar2", about, &["condition"], move |TwoScalars { x, y }| choose(Some(x), Some(y))),
    ]
}
