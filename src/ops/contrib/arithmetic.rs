//! Elementwise functions of two arrays that broadcast.

use mxide_graph::prelude::*;

struct Broadcast(Program);

impl Signature for Broadcast {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some((left, right)) = shapes.partial_input(0).zip(shapes.partial_input(1)) else { return Ok(()) };
        shapes.set_output(0, left.broadcast(&right)?)
    }
}

impl Operator for Broadcast {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }
}

pub fn operators() -> Vec<OpDef> {
    let def = |name, summary, expression: fn([Expr; 2]) -> Expr| {
        OpDef::new(name, summary, &["lhs", "rhs"], move |()| Broadcast(Program::new(expression)))
    };
    vec![
        // Hiding only what is not finite keeps the slope by rhs where rhs is 0.
        def("_contrib_multiply_no_nan", "lhs * rhs, but 0 where rhs is 0, even if lhs is not finite.", |[x, y]| {
            select(y.ne(0.0).max(x.abs().lt(f64::INFINITY)), x * y, 0.0)
        }),
        def("_contrib_divide_no_nan", "lhs / rhs, but 0 where rhs is 0.", |[x, y]| select(y.eq(0.0), 0.0, x / y)),
        def("_contrib_logical_nand", "1 where either is 0, and 0 elsewhere.", |[x, y]| x.eq(0.0).max(y.eq(0.0))),
        def("_contrib_logical_nor", "1 where both are 0, and 0 elsewhere.", |[x, y]| x.eq(0.0) * y.eq(0.0)),
    ]
}
