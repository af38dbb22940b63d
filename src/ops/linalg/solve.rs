//! Multiplying and dividing by triangular matrices, of which the other triangle is never read.

use faer::MatRef;
use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;

use crate::batch::{
    Defined, Definition, Work, are_small, joined, map_matrices, same_squares, scaled, split, transposed_if,
};
use crate::parts::{on_diagonal, triangle};
use crate::small::Small;

/// Multiplies its second input by the inverse of its first.
#[derive(Clone, Copy, Default)]
pub struct Solve {
    pub transpose: bool,
    pub rightside: bool,
    pub lower: bool,
    /// Whether a 0 on the diagonal is an error, rather than a division by 0.
    pub is_checked: bool,
}

impl Solve {
    pub fn apply(self, graph: &mut Graph, a: Value, b: Value) -> Value {
        graph.add_one("_linalg_trsm", self, &[a, b], graph.spec(b).clone())
    }

    /// Solving from the right is solving the transposed system from the left.
    fn is_flipped(self) -> bool {
        self.transpose != self.rightside
    }

    fn divisor(self, a: MatRef<f64>) -> Result<MatRef<f64>> {
        ensure!(!(self.is_checked && is_singular(a)), "it is singular, with a 0 on its diagonal");
        Ok(if self.is_flipped() { a.transpose() } else { a })
    }
}

pub fn is_singular(triangular: MatRef<f64>) -> bool {
    triangular.diagonal().column_vector().iter().any(|&pivot| pivot == 0.0)
}

impl GivenOutputs for Solve {}

impl Operator for Solve {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, x, dx) = (g.input(0), g.output(0), g.grad(0));
        let db = Self { transpose: !self.transpose, ..*self }.apply(g, a, dx);
        g.set(1, |_| Ok(db))?;
        g.set(0, |g| {
            let slope =
                if self.rightside { g.matmul((x, true), (db, false)) } else { g.matmul((db, false), (x, true)) }?;
            let slope = transposed_if(g, slope, self.transpose);
            let slope = triangle(g, slope, self.lower);
            scaled(g, slope, -1.0)
        })
    }
}

impl Kernel for Solve {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let is_flipped = self.is_flipped();
        if are_small(inputs) {
            return map_matrices(Work::Factors, inputs, outputs, |matrices| {
                let mut result = Small::of(if self.rightside { matrices[1].transpose() } else { matrices[1] });
                result.divide(self.divisor(matrices[0])?, self.lower != is_flipped);
                result.is_transposed = self.rightside;
                Ok([result])
            });
        }
        map_matrices(Work::Factors, inputs, outputs, |matrices| {
            let (a, mut result) = (self.divisor(matrices[0])?, matrices[1].to_owned());
            let unknowns = if self.rightside { result.as_mut().transpose_mut() } else { result.as_mut() };
            if self.lower == is_flipped {
                a.solve_upper_triangular_in_place(unknowns);
            } else {
                a.solve_lower_triangular_in_place(unknowns);
            }
            Ok([result])
        })
    }
}

params! {
    struct Sides {
        /// Use the transpose of A.
        transpose: bool = false,
        /// Put A to the right of B.
        rightside: bool = false,
        /// Whether A is lower or upper triangular.
        lower: bool = true,
        /// A factor on the result.
        alpha: f64 = 1.0,
    }
}

struct Triangular {
    sides: Sides,
    divides: bool,
}

impl Definition for Triangular {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([1], [0])?;
        let Some(b) = shapes.partial_input(1) else { return Ok(()) };
        let (batch, rows, columns) = split(&b)?;
        shapes.set_input(0, joined(batch, &[if self.sides.rightside { columns } else { rows }; 2]))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], _: &Spec) -> Result<Value> {
        let Sides { transpose, rightside, lower, alpha } = self.sides;
        let result = if self.divides {
            Solve { transpose, rightside, lower, is_checked: false }.apply(graph, inputs[0], inputs[1])
        } else {
            let (a, b) = ((triangle(graph, inputs[0], lower), transpose), (inputs[1], false));
            if rightside { graph.matmul(b, a) } else { graph.matmul(a, b) }?
        };
        scaled(graph, result, alpha)
    }
}

params! {
    /// Which Cholesky factor is meant. MXNet accepts this without listing it.
    pub struct Factor {
        /// Whether the factor is lower or upper triangular.
        lower: bool = true => UNLISTED,
    }
}

struct InverseFromFactor(Factor);

impl Definition for InverseFromFactor {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_squares(shapes)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let (lower, shape) = (self.0.lower, &output.shape);
        let ones = graph.constant(1.0, Spec::new(Shape::of(&shape[..shape.len() - 1]), output.dtype));
        let identity = on_diagonal(graph, ones, shape, 0)?;
        let inverse = Solve { lower, is_checked: true, ..Solve::default() }.apply(graph, inputs[0], identity);
        graph.matmul((inverse, lower), (inverse, !lower))
    }
}

pub fn operators() -> Vec<OpDef> {
    let triangular = |divides| move |sides| Defined(Triangular { sides, divides });
    vec![
        OpDef::new("_linalg_trmm linalg_trmm", "alpha * A B, for a triangular A.", &["A", "B"], triangular(false)),
        OpDef::new(
            "_linalg_trsm linalg_trsm",
            "Solves A X = alpha * B for a triangular A.",
            &["A", "B"],
            triangular(true),
        ),
        OpDef::new("_linalg_potri linalg_potri", "A matrix's inverse, from its Cholesky factor.", &["A"], |factor| {
            Defined(InverseFromFactor(factor))
        }),
    ]
}
