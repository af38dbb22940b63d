//! Choosing between two broadcast operands by a condition.

use mxide_graph::prelude::*;
use mxide_ops_elementwise::broadcast_inputs;

use crate::promotion::{Typing, float_or_default, has_fraction, promoted};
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

impl Where {
    fn has_fraction(&self) -> bool {
        self.0.iter().flatten().any(|&scalar| has_fraction(scalar))
    }

    /// The result's type, from that of the sides which are arrays.
    fn dtype(&self, arrays: impl Iterator<Item = DType>) -> DType {
        match arrays.reduce(promoted) {
            None => DType::F32,
            Some(common) if self.has_fraction() => float_or_default(common),
            Some(DType::Bool) if self.0.iter().flatten().any(|scalar| ![0i64, 1].contains(&scalar.get())) => DType::I64,
            Some(common) => common,
        }
    }
}

impl Recipe for Where {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if shapes.input_count() == 1 { shapes.all_same() } else { broadcast_inputs(shapes) }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match dtypes.input_count() {
            1 => dtypes.set_output(0, DType::F32),
            2 => {
                dtypes.suggest_input(1, dtypes.output(0));
                dtypes.input(1).map_or(Ok(()), |side| dtypes.set_output(0, self.dtype([side].into_iter())))
            }
            _ => Typing::Promoted.apply_from(1, dtypes),
        }
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let dtype = self.dtype(inputs[1..].iter().map(|&side| graph.dtype(side)));
        let mut inputs = inputs.to_vec();
        // A condition of floats would make the expression round large integers.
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
