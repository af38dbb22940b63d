//! The singular value decomposition, and the pseudo-inverse that follows from it.

use faer::linalg::solvers;
use faer::{Mat, MatRef};
use mxide_graph::prelude::*;

use crate::batch::{
    Defined, Definition, Work, check_finite, joined, leading_sign, map_matrices, promoted, split, split_square,
    transposed,
};
use crate::parts::{mirrored, on_diagonal};

fn decompose(a: MatRef<f64>) -> Result<solvers::Svd<f64>> {
    check_finite(a)?;
    a.thin_svd().map_err(|_| error!("its singular values do not converge"))
}

operator! {
    /// A square UT, the singular values L in falling order, and V with orthonormal rows, such that A = UT diag(L) V.
    "_npi_svd" ("A") => pub struct Svd {}
}

impl Signature for Svd {
    fn outputs(&self) -> Names {
        Names::outputs(3)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [2])?;
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, rows, columns) = split(&a)?;
        ensure!(rows <= columns || rows == UNKNOWN, "the matrices of shape {a} have more rows than columns");
        shapes.set_output(0, joined(batch, &[rows; 2]))?;
        shapes.set_output(1, joined(batch, &[rows]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Svd {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// Turns between the vectors of equal singular values, and the vectors of those that are 0, have no gradient.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let ([u, values, v], [du, dvalues, dv]) = ([0, 1, 2].map(|at| g.output(at)), [0, 1, 2].map(|at| g.grad(at)));
        let square = g.shape(u);
        let [column, row] = [1, 2].map(|back| square.with(square.len() - back, 1));
        g.set(0, |g| {
            let dvalues_by_row = g.reshape(dvalues, &column)?;
            let mut inner = g.expression([v, dvalues_by_row], |[v, dvalue]| v * dvalue)?;
            if g.has_grad(0) || g.has_grad(2) {
                let (by_row, by_column) = (g.reshape(values, &column)?, g.reshape(values, &row)?);
                let dv = g.expression([dv, by_row], |[dv, value]| select(value.eq(0.0), 0.0, dv / value))?;
                let (v_turns, u_turns) = (g.matmul((dv, false), (v, true))?, g.matmul((du, true), (u, false))?);
                let turns = g.expression([v_turns, u_turns, by_row, by_column], |[of_v, of_u, a, b]| {
                    select(a.eq(b), 0.0, (of_v * b + of_u) / ((a - b) * (a + b)))
                })?;
                let each_value = g.spec(values).clone();
                let ones = g.constant(1.0, each_value);
                let operands = [turns, transposed(g, turns), by_column, v_turns, on_diagonal(g, ones, &square, 0)?];
                let mixing = g.expression(operands, |[there, back, value, of_v, is_diagonal]| {
                    (there + back) * value - of_v * is_diagonal
                })?;
                let mixed = g.matmul((mixing, false), (v, false))?;
                inner = g.expression([inner, mixed, dv], |[stretched, mixed, dv]| stretched + mixed + dv)?;
            }
            g.matmul((u, false), (inner, false))
        })
    }
}

impl Kernel for Svd {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Spectrum, inputs, outputs, |a| {
            let (svd, (rows, columns)) = (decompose(a[0])?, a[0].shape());
            let signs: Vec<_> = svd.V().col_iter().map(leading_sign).collect();
            let u = Mat::from_fn(rows, rows, |row, column| svd.U()[(row, column)] * signs[column]);
            let v = Mat::from_fn(rows, columns, |row, column| svd.V()[(column, row)] * signs[row]);
            Ok([u, svd.S().column_vector().as_mat().to_owned(), v])
        })
    }
}

/// Its second input has one element for each matrix: the share of the largest singular value that counts as 0.
struct InvertAboveCutoff;

impl GivenOutputs for InvertAboveCutoff {}

impl Operator for InvertAboveCutoff {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// MXNet's has none.
    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for InvertAboveCutoff {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Spectrum, inputs, outputs, |matrices| {
            let (svd, rcond) = (decompose(matrices[0])?, matrices[1][(0, 0)]);
            ensure!(!rcond.is_nan(), "rcond is NaN");
            let values = svd.S().column_vector();
            let rank = values.iter().take_while(|&&value| value > rcond.max(0.0) * values[0]).count();
            let divided = Mat::from_fn(svd.V().nrows(), rank, |row, column| svd.V()[(row, column)] / values[column]);
            Ok([divided * svd.U().subcols(0, rank).transpose()])
        })
    }
}

params! {
    struct CutoffArray {
        /// Whether A is symmetric, so that only its lower triangle is read.
        hermitian: bool = false,
    }
}

params! {
    struct CutoffNumber {
        /// Singular values up to this share of the largest count as 0.
        rcond: f64 = 1e-15,
        /// Whether A is symmetric, so that only its lower triangle is read.
        hermitian: bool = false,
    }
}

struct PseudoInverse {
    /// `None` if it is the second input.
    rcond: Option<f64>,
    is_symmetric: bool,
}

impl Definition for PseudoInverse {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(inverse) = shapes.partial_output(0) {
            let (batch, rows, columns) = split(&inverse)?;
            shapes.set_input(0, joined(batch, &[columns, rows]))?;
        }
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, rows, columns) = split(&a)?;
        if self.is_symmetric {
            split_square(&a)?;
        }
        shapes.set_output(0, joined(batch, &[columns, rows]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        promoted(dtypes, 1)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let batch = Shape::of(split(&output.shape)?.0);
        let each = Spec::new(&batch, DType::F64);
        let rcond = match self.rcond {
            Some(rcond) => graph.constant(rcond, each),
            None => {
                let own = graph.shape(inputs[1]);
                let fits = own.broadcast(&batch).is_ok_and(|both| both.size() == batch.size());
                ensure!(fits, "rcond of shape {own} cannot be broadcast to the batch's shape {batch}");
                graph.broadcast(inputs[1], Spec::new(own.broadcast(&batch)?, DType::F64))
            }
        };
        let (a, rcond) = (graph.cast(inputs[0], output.dtype), graph.reshape(rcond, joined(&batch, &[1, 1]))?);
        let a = if self.is_symmetric { mirrored(graph, a)? } else { a };
        Ok(graph.add_one("_npi_pinv", InvertAboveCutoff, &[a, rcond], output.clone()))
    }
}

pub fn operators() -> Vec<OpDef> {
    let inverse = |rcond, is_symmetric| Defined(PseudoInverse { rcond, is_symmetric });
    let with_array = move |CutoffArray { hermitian }| inverse(None, hermitian);
    let with_number = move |CutoffNumber { rcond, hermitian }| inverse(Some(rcond), hermitian);
    vec![
        Svd::def(),
        OpDef::new("_npi_pinv", "The pseudo-inverse, with a cutoff for each matrix.", &["A", "rcond"], with_array),
        OpDef::new("_npi_pinv_scalar_rcond", "The pseudo-inverse.", &["A"], with_number),
    ]
}
