//! Inverses and determinants, from the LU factorisation.

use faer::linalg::solvers::DenseSolveCore;
use faer::{Mat, MatRef};
use mxide_graph::prelude::*;

use crate::batch::{Work, joined, map_matrices, same_squares, scaled, split_square, transposed};
use crate::small::{SMALL, Small};
use crate::solve::is_singular;

struct Inverse {
    /// Whether a singular matrix is an error, rather than giving zeros.
    is_checked: bool,
}

fn by_factors(a: MatRef<f64>) -> Option<Mat<f64>> {
    let factors = a.partial_piv_lu();
    (!is_singular(factors.U())).then(|| factors.inverse())
}

/// Gauss-Jordan elimination of the matrix beside an identity.
fn eliminate(a: MatRef<f64>) -> Option<Mat<f64>> {
    let (side, mut rows) = (a.nrows(), [[0.0; 2 * SMALL]; SMALL]);
    for (at, row) in rows[..side].iter_mut().enumerate() {
        (0..side).for_each(|column| row[column] = a[(at, column)]);
        row[SMALL + at] = 1.0;
    }
    for at in 0..side {
        let largest = (at..side).rev().max_by(|&a, &b| rows[a][at].abs().total_cmp(&rows[b][at].abs()))?;
        rows.swap(at, largest);
        let pivot = Some(rows[at]).filter(|pivot| pivot[at] != 0.0)?;
        for (_, row) in rows[..side].iter_mut().enumerate().filter(|&(other, _)| other != at) {
            let factor = row[at] / pivot[at];
            row.iter_mut().zip(pivot).for_each(|(value, pivot)| *value -= factor * pivot);
            row[at] = 0.0;
        }
    }
    Some(Mat::from_fn(side, side, |row, column| rows[row][SMALL + column] / rows[row][row]))
}

impl Signature for Inverse {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_squares(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Inverse {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (inverse, dy) = (g.output(0), g.grad(0));
        g.set(0, |g| {
            let left = g.matmul((inverse, true), (dy, false))?;
            let both = g.matmul((left, false), (inverse, true))?;
            scaled(g, both, -1.0)
        })
    }
}

impl Kernel for Inverse {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        map_matrices(Work::Factors, inputs, outputs, |a| {
            let inverse = if a[0].nrows() <= SMALL { eliminate(a[0]) } else { by_factors(a[0]) };
            ensure!(inverse.is_some() || !self.is_checked, "it is singular");
            Ok([inverse.unwrap_or_else(|| Mat::zeros(a[0].nrows(), a[0].ncols()))])
        })
    }
}

/// Passes on some numbers whose product is the determinant.
fn with_factors<R>(a: MatRef<f64>, combine: impl Fn(&[f64]) -> R) -> R {
    if a.nrows() <= SMALL { combine(&Small::of(a).pivots()) } else { combine(&determinant_factors(a)) }
}

fn determinant_factors(a: MatRef<f64>) -> Vec<f64> {
    let factors = a.partial_piv_lu();
    if is_singular(factors.U()) {
        return vec![0.0];
    }
    let (mut order, mut sign) = (factors.P().arrays().0.to_vec(), 1.0);
    for place in 0..order.len() {
        while order[place] != place {
            let other = order[place];
            order.swap(place, other);
            sign = -sign;
        }
    }
    factors.U().diagonal().column_vector().iter().copied().chain([sign]).collect()
}

struct Determinant {
    /// Whether it gives the sign and the logarithm of the magnitude.
    is_logarithmic: bool,
}

impl Signature for Determinant {
    fn outputs(&self) -> Names {
        Names::numbered("output", 1 + usize::from(self.is_logarithmic))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, _) = split_square(&a)?;
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, Shape::of(batch)))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for Determinant {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// As MXNet documents, a singular matrix gets no gradient.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, spec) = (g.input(0), g.input_spec(0));
        let per_matrix = joined(split_square(&spec.shape)?.0, &[1, 1]);
        g.set(0, |g| {
            let operands = [g.grad(0), g.output(0)];
            let slope = if self.is_logarithmic { g.grad(1) } else { g.expression(operands, |[dy, y]| dy * y)? };
            let inverse = g.add_one("_linalg_inverse", Inverse { is_checked: false }, &[a], spec);
            let operands = [transposed(g, inverse), g.reshape(slope, per_matrix)?];
            g.expression(operands, |[inverse, slope]| inverse * slope)
        })
    }
}

impl Kernel for Determinant {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        if !self.is_logarithmic {
            let product = |factors: &[f64]| factors.iter().product::<f64>();
            return map_matrices(Work::Factors, inputs, outputs, |a| Ok([with_factors(a[0], product)]));
        }
        let sign_and_logarithm = |factors: &[f64]| -> [f64; 2] {
            let sign = factors.iter().map(|&factor| if factor == 0.0 { 0.0 } else { factor.signum() }).product();
            [sign, factors.iter().map(|factor| factor.abs().ln()).sum()]
        };
        map_matrices(Work::Factors, inputs, outputs, |a| Ok(with_factors(a[0], sign_and_logarithm)))
    }
}

pub fn operators() -> Vec<OpDef> {
    let determinant = |is_logarithmic| move |()| Determinant { is_logarithmic };
    vec![
        OpDef::new("_linalg_inverse _npi_inv linalg_inverse", "Each matrix's inverse.", &["A"], |()| Inverse {
            is_checked: true,
        }),
        OpDef::new("_linalg_det _npi_det linalg_det", "Each matrix's determinant.", &["A"], determinant(false)),
        OpDef::new(
            "_linalg_slogdet _npi_slogdet linalg_slogdet",
            "The sign of each matrix's determinant, and the logarithm of its magnitude.",
            &["A"],
            determinant(true),
        ),
    ]
}
