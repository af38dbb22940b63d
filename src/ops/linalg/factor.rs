//! Factorisations.
//!
//! The gradients are those of Seeger et al., "Auto-Differentiating Linear Algebra" (2017).

use faer::Side;
use mxide_graph::prelude::*;

use crate::batch::{
    Work, are_small, joined, map_matrices, same_squares, scaled, split, split_square, transposed, transposed_if,
};
use crate::eigen::symmetric_eigen;
use crate::parts::{mirrored, on_diagonal};
use crate::small::Small;
use crate::solve::{Factor, Solve};

/// Multiplies by the inverse of a lower triangle's transpose.
const UNDO_TRANSPOSE: Solve = Solve { transpose: true, rightside: false, lower: true, is_checked: false };

struct Cholesky(Factor);

impl Signature for Cholesky {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_squares(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Cholesky {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// The symmetric gradient, though only one triangle is read.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let [l, dl] = [g.output(0), g.grad(0)].map(|value| transposed_if(g, value, !self.0.lower));
        g.set(0, |g| {
            let inner = g.matmul((l, true), (dl, false))?;
            let inner = mirrored(g, inner)?;
            let left = UNDO_TRANSPOSE.apply(g, l, inner);
            let both = Solve { rightside: true, lower: true, ..Solve::default() }.apply(g, l, left);
            scaled(g, both, 0.5)
        })
    }
}

impl Kernel for Cholesky {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let refusal = || error!("it is not positive definite");
        if are_small(inputs) {
            return map_matrices(Work::Factors, inputs, outputs, |a| {
                let given = Small::of(if self.0.lower { a[0] } else { a[0].transpose() });
                let mut factor = given.cholesky().ok_or_else(refusal)?;
                factor.is_transposed = !self.0.lower;
                Ok([factor])
            });
        }
        map_matrices(Work::Factors, inputs, outputs, |a| {
            let side = if self.0.lower { Side::Lower } else { Side::Upper };
            let factors = a[0].llt(side).map_err(|_| refusal())?;
            Ok([if self.0.lower { factors.L() } else { factors.L().transpose() }.to_owned()])
        })
    }
}

operator! {
    /// Q with orthonormal rows and a lower triangular L, such that A = L Q.
    "_linalg_gelqf" | "linalg_gelqf" ("A") => struct Lq {}
}

impl Signature for Lq {
    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, rows, columns) = split(&a)?;
        ensure!(rows <= columns || rows == UNKNOWN, "the matrices of shape {a} have more rows than columns");
        shapes.set_output(1, joined(batch, &[rows; 2]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Lq {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (q, l, dq, dl) = (g.output(0), g.output(1), g.grad(0), g.grad(1));
        g.set(0, |g| {
            let terms = [g.matmul((l, true), (dl, false))?, g.matmul((dq, false), (q, true))?];
            let inner = g.expression(terms, |[from_l, from_q]| from_l - from_q)?;
            let inner = mirrored(g, inner)?;
            let turned = g.matmul((inner, false), (q, false))?;
            let total = g.expression([dq, turned], |[dq, turned]| dq + turned)?;
            Ok(UNDO_TRANSPOSE.apply(g, l, total))
        })
    }
}

impl Kernel for Lq {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Factors, inputs, outputs, |a| {
            let factors = a[0].transpose().qr();
            Ok([factors.compute_thin_Q().transpose().to_owned(), factors.thin_R().transpose().to_owned()])
        })
    }
}

operator! {
    /// The eigenvectors of a symmetric matrix, as rows, and its eigenvalues in rising order.
    "_linalg_syevd" ("A") => struct Eigen {}
}

impl Signature for Eigen {
    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, side) = split_square(&a)?;
        shapes.set_output(1, joined(batch, &[side]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Eigen {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// The symmetric gradient. Turns between the vectors of equal eigenvalues have none.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (u, values, du, dvalues) = (g.output(0), g.output(1), g.grad(0), g.grad(1));
        let shape = g.shape(u);
        g.set(0, |g| {
            let turns = g.matmul((du, false), (u, true))?;
            let operands = [
                turns,
                transposed(g, turns),
                g.reshape(values, shape.with(shape.len() - 1, 1))?,
                g.reshape(values, shape.with(shape.len() - 2, 1))?,
                on_diagonal(g, dvalues, &shape, 0)?,
            ];
            let inner = g.expression(operands, |[there, back, row, column, diagonal]| {
                select(row.eq(column), diagonal, (there - back) / (2.0 * (row - column)))
            })?;
            let left = g.matmul((u, true), (inner, false))?;
            g.matmul((left, false), (u, false))
        })
    }
}

impl Kernel for Eigen {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Spectrum, inputs, outputs, |a| {
            let [values, vectors] = symmetric_eigen(a[0])?;
            Ok([vectors.transpose().to_owned(), values])
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    let summary = "The Cholesky factor of a symmetric positive definite matrix.";
    vec![
        OpDef::new("_linalg_potrf linalg_potrf", summary, &["A"], Cholesky),
        OpDef::new("_npi_cholesky", summary, &["A"], Cholesky),
        Lq::def(),
        Eigen::def(),
    ]
}
