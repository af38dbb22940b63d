//! NumPy's eigenvalues and eigenvectors. As in MXNet, they are real and have no gradient.

use faer::{Mat, MatRef, Side, c64};
use mxide_graph::prelude::*;

use crate::batch::{Work, check_finite, joined, leading_sign, map_matrices, promoted, split_square};

choice! {
    enum Half { Lower = "L", Upper = "U" }
}

params! {
    struct Symmetric {
        /// The triangle to read: L or U.
        UPLO: Half = Half::Lower => ", optional, default=L",
    }
}

/// The eigenvalues in rising order, and the vectors as columns, of the matrix that has this lower triangle.
pub fn symmetric_eigen(a: MatRef<f64>) -> Result<[Mat<f64>; 2]> {
    check_lower_finite(a)?;
    let eigen = a.self_adjoint_eigen(Side::Lower).map_err(diverges)?;
    Ok([eigen.S().column_vector().as_mat().to_owned(), standardized(eigen.U().to_owned())])
}

fn symmetric_values(a: MatRef<f64>) -> Result<Mat<f64>> {
    check_lower_finite(a)?;
    let values = a.self_adjoint_eigenvalues(Side::Lower).map_err(diverges)?;
    Ok(Mat::from_fn(values.len(), 1, |row, _| values[row]))
}

fn general_eigen(a: MatRef<f64>) -> Result<[Mat<f64>; 2]> {
    check_finite(a)?;
    let eigen = a.eigen().map_err(diverges)?;
    let values = real_parts(&eigen.S().column_vector().iter().copied().collect::<Vec<_>>())?;
    Ok([values, standardized(Mat::from_fn(a.nrows(), a.ncols(), |row, column| eigen.U()[(row, column)].re))])
}

fn general_values(a: MatRef<f64>) -> Result<Mat<f64>> {
    check_finite(a)?;
    real_parts(&a.eigenvalues().map_err(diverges)?)
}

fn check_lower_finite(a: MatRef<f64>) -> Result<()> {
    (0..a.nrows()).try_for_each(|row| check_finite(a.submatrix(row, 0, 1, row + 1)))
}

fn diverges(_: impl Sized) -> mxide_tensor::Error {
    error!("its eigenvalues do not converge")
}

/// Rounding can split a repeated eigenvalue into a pair that is barely complex.
fn real_parts(values: &[c64]) -> Result<Mat<f64>> {
    let rounding = 1e-4 * values.iter().fold(0.0, |largest, value| value.re.abs().max(largest));
    if let Some(value) = values.iter().find(|value| value.im.abs() > rounding) {
        bail!("it has the complex eigenvalue {}{:+}i, which no array can hold", value.re, value.im);
    }
    Ok(Mat::from_fn(values.len(), 1, |row, _| values[row].re))
}

/// Gives each column a length of 1 and a positive largest element.
fn standardized(mut vectors: Mat<f64>) -> Mat<f64> {
    for vector in vectors.col_iter_mut() {
        let factor = leading_sign(vector.as_ref()) / vector.norm_l2();
        vector.iter_mut().for_each(|element| *element *= factor);
    }
    vectors
}

struct Eigen {
    /// The triangle that holds a symmetric matrix.
    half: Option<Half>,
    has_vectors: bool,
}

impl Signature for Eigen {
    fn outputs(&self) -> Names {
        Names::outputs(1 + usize::from(self.has_vectors))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(values) = shapes.partial_output(0).filter(|values| !values.is_empty()) {
            shapes.set_input(0, joined(&values, &values[values.len() - 1..]))?;
        }
        shapes.same([0], 1..shapes.output_count())?;
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, side) = split_square(&a)?;
        shapes.set_output(0, joined(batch, &[side]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        promoted(dtypes, 1)
    }
}

impl Operator for Eigen {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Eigen {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        fn lower<'a>(a: &[MatRef<'a, f64>], half: Half) -> MatRef<'a, f64> {
            if half == Half::Upper { a[0].transpose() } else { a[0] }
        }
        match (self.half, self.has_vectors) {
            (Some(half), true) => map_matrices(Work::Spectrum, inputs, outputs, |a| symmetric_eigen(lower(a, half))),
            (Some(half), false) => {
                map_matrices(Work::Spectrum, inputs, outputs, |a| Ok([symmetric_values(lower(a, half))?]))
            }
            (None, true) => map_matrices(Work::Spectrum, inputs, outputs, |a| general_eigen(a[0])),
            (None, false) => map_matrices(Work::Spectrum, inputs, outputs, |a| Ok([general_values(a[0])?])),
        }
    }
}

pub fn operators() -> Vec<OpDef> {
    let general = |has_vectors| move |()| Eigen { half: None, has_vectors };
    let symmetric = |has_vectors| move |given: Symmetric| Eigen { half: Some(given.UPLO), has_vectors };
    vec![
        OpDef::new(
            "_npi_eig",
            "The eigenvalues, which must be real, and the vectors as columns.",
            &["A"],
            general(true),
        ),
        OpDef::new("_npi_eigvals", "The eigenvalues, which must be real.", &["A"], general(false)),
        OpDef::new(
            "_npi_eigh",
            "A symmetric matrix's eigenvalues, and its vectors as columns.",
            &["A"],
            symmetric(true),
        ),
        OpDef::new("_npi_eigvalsh", "A symmetric matrix's eigenvalues, in rising order.", &["A"], symmetric(false)),
    ]
}
