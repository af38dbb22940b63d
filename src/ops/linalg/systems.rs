//! General linear systems, of matrices and of tensors.

use faer::linalg::solvers::Solve;
use mxide_graph::prelude::*;

use crate::batch::{Defined, Definition, Work, joined, map_matrices, promoted, scaled, split_square, transposed};
use crate::solve::is_singular;

/// Multiplies its second input by the inverse of its first.
struct Divide;

fn divide(graph: &mut Graph, a: Value, b: Value) -> Value {
    graph.add_one("_npi_solve", Divide, &[a, b], graph.spec(b).clone())
}

impl GivenOutputs for Divide {}

impl Operator for Divide {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, x, dx) = (g.input(0), g.output(0), g.grad(0));
        let flipped = transposed(g, a);
        let db = divide(g, flipped, dx);
        g.set(1, |_| Ok(db))?;
        g.set(0, |g| {
            let slope = g.matmul((db, false), (x, true))?;
            scaled(g, slope, -1.0)
        })
    }
}

impl Kernel for Divide {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Factors, inputs, outputs, |matrices| {
            let factors = matrices[0].partial_piv_lu();
            ensure!(!is_singular(factors.U()), "it is singular");
            Ok([factors.solve(matrices[1])])
        })
    }
}

struct MatrixSolve;

impl MatrixSolve {
    /// The shape of B as matrices. With one axis less than A, it holds vectors.
    fn right_sides(a: &Shape, b: &Shape) -> Result<Shape> {
        let (batch, side) = split_square(a)?;
        let sides = joined(batch, &[side, if b.len() == a.len() { b[b.len() - 1] } else { 1 }]);
        let fits = b.len() + 1 >= a.len() && sides.starts_with(b);
        ensure!(fits, "B of shape {b} holds neither vectors nor matrices for A of shape {a}");
        Ok(sides)
    }
}

impl Definition for MatrixSolve {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([1], [0])?;
        shapes.input(0).zip(shapes.input(1)).map_or(Ok(()), |(a, b)| Self::right_sides(&a, &b).map(drop))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        promoted(dtypes, 2)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let sides = Self::right_sides(&graph.shape(inputs[0]), &output.shape)?;
        let (a, b) = (graph.cast(inputs[0], output.dtype), graph.conform(inputs[1], &Spec::new(sides, output.dtype))?);
        Ok(divide(graph, a, b))
    }
}

params! {
    struct TensorInverse {
        /// How many of the first axes make the rows of a square matrix.
        ind: i32 = 2,
    }
}

impl TensorInverse {
    fn row_axes(&self, a: &Shape) -> Result<usize> {
        ensure!(self.ind > 0, "ind must be positive, not {}", self.ind);
        let axes = a.len().min(self.ind as usize);
        let is_square = !a.is_known() || a.size_of(..axes) == a.size_of(axes..);
        ensure!(is_square, "shape {a} is not square when split at axis {axes}");
        Ok(axes)
    }
}

impl Definition for TensorInverse {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (rows, columns) = a.split_at(self.row_axes(&a)?);
        shapes.set_output(0, joined(columns, rows))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        promoted(dtypes, 1)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let matrix = graph.conform(inputs[0], &Spec::new([output.shape.size().isqrt(); 2], output.dtype))?;
        graph.call("_linalg_inverse", &[], &[matrix])
    }
}

params! {
    struct TensorSolve {
        /// The axes of a to move to its end first.
        a_axes: Dims = Dims::default(),
    }
}

impl TensorSolve {
    fn order(&self, a: &Shape) -> Result<Vec<usize>> {
        let moved = self.a_axes.axes(a)?;
        Ok((0..a.len()).filter(|axis| !moved.contains(axis)).chain(moved.iter().copied()).collect())
    }
}

impl Definition for TensorSolve {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(a), Some(b)) = (shapes.partial_input(0), shapes.partial_input(1)) else { return Ok(()) };
        // NumPy takes `shape[b.ndim - a.ndim:]`, which counts from the start unless a has more axes.
        let first = if a.len() > b.len() { b.len() } else { a.len().min(b.len() - a.len()) };
        let unknowns = Shape::of(&a.permuted(&self.order(&a)?)[first..]);
        let is_square = unknowns.size() == b.size() && b.size().checked_pow(2) == Some(a.size());
        ensure!(
            is_square || !a.is_known() || !b.is_known(),
            "a of shape {a} and b of shape {b} do not make a square system"
        );
        shapes.set_output(0, unknowns)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        promoted(dtypes, 2)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let (a, side) = (graph.permute(inputs[0], &self.order(&graph.shape(inputs[0]))?), output.shape.size());
        let a = graph.conform(a, &Spec::new([side, side], output.dtype))?;
        let b = graph.conform(inputs[1], &Spec::new([side, 1], output.dtype))?;
        Ok(divide(graph, a, b))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new("_npi_solve", "Solves A X = B.", &["A", "B"], |()| Defined(MatrixSolve)),
        OpDef::new("_npi_tensorinv", "The inverse with respect to tensordot.", &["a"], Defined::<TensorInverse>),
        OpDef::new("_npi_tensorsolve", "Solves tensordot(a, x, x.ndim) = b.", &["a", "b"], Defined::<TensorSolve>),
    ]
}
