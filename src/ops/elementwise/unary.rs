use std::f64::consts::PI;

use mxide_graph::prelude::*;

use crate::sparsity::{Elementwise, Sparsity};

/// The names, the description, the expression, and what becomes of a sparse input.
type Row = (&'static str, &'static str, fn(Expr) -> Expr, Sparsity);

macro_rules! unary {
    ($table:ident: $($names:literal: $sparsity:ident, $description:literal, $expression:expr;)+) => {
        const $table: &[Row] = &[$(($names, $description, $expression, Sparsity::$sparsity)),+];
    };
}

/// A function whose values no boolean can hold, so that booleans give float32.
struct RealFunction(Elementwise);

impl Signature for RealFunction {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        if dtypes.input(0) == Some(DType::Bool) { dtypes.set_output(0, DType::F32) } else { dtypes.all_same() }
    }
}

impl Operator for RealFunction {
    fn compute(&self) -> Compute<'_> {
        self.0.compute()
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.0.sparse(inputs)
    }
}

fn def<O: Operator>(&(names, description, expression, sparsity): &Row, wrap: fn(Elementwise) -> O) -> OpDef {
    OpDef::new(names, description, &["data"], move |()| wrap(Elementwise(Program::new(|[x]| expression(x)), sparsity)))
}

pub fn operators() -> Vec<OpDef> {
    let exact = EXACT.iter().map(|row| def(row, |operator| operator));
    exact.chain(REAL.iter().map(|row| def(row, RealFunction))).collect()
}

/// The description and the expression of an operator in this table, for another family to declare again.
pub fn unary_row(name: &str) -> (&'static str, fn(Expr) -> Expr) {
    let row = EXACT
        .iter()
        .chain(REAL)
        .find(|row| row.0.split(' ').next() == Some(name))
        .expect("the table has this operator");
    (row.1, row.2)
}

unary! {
    EXACT:
    "negative _sparse_negative":            Kept, "Negates each element.", |x| -x;
    "abs _sparse_abs":                      Kept, "The magnitude of each element.", |x| x.abs();
    "sign _sparse_sign":                    Kept, "-1, 0 or 1, by each element's sign.", |x| x.sign();
    "reciprocal":                           Lost, "1 / x.", |x| 1.0 / x;
    "square _sparse_square":                Kept, "x squared.", |x| x * x;
    "logical_not":                          Lost, "1 where x is 0, and 0 elsewhere.", |x| x.eq(0.0);

    "floor _sparse_floor":                  Kept, "Rounds down.", |x| x.floor();
    "ceil _sparse_ceil":                    Kept, "Rounds up.", |x| x.ceil();
    "trunc _sparse_trunc":                  Kept, "Rounds toward zero.", |x| x.trunc();
    "fix _sparse_fix":                      Kept, "Rounds toward zero.", |x| x.trunc();
    "rint _sparse_rint":                    Kept, "Rounds to the nearest integer, and halves down.",
        |x| select((x - x.floor()).le(x.ceil() - x), x.floor(), x.ceil());

    "relu _sparse_relu":                    Kept, "max(x, 0).", |x| x.relu();
    "_npx_relu":                            Lost, "max(x, 0).", |x| x.relu();

    "zeros_like _sparse_zeros_like":        Empty, "Zeros in the shape and type of an array.", |_| 0.0.into();
    "ones_like":                            Lost, "Ones in the shape and type of an array.", |_| 1.0.into();
}

unary! {
    REAL:
    "sqrt _sparse_sqrt":                    Kept, "The square root.", |x| x.sqrt();
    "rsqrt _sparse_rsqrt":                  Lost, "1 / sqrt(x).", |x| 1.0 / x.sqrt();
    "cbrt _sparse_cbrt":                    Kept, "The cube root.", |x| x.cbrt();
    "rcbrt":                                Lost, "1 / cbrt(x).", |x| 1.0 / x.cbrt();

    "exp _sparse_exp":                      Lost, "e to the power of x.", |x| x.exp();
    "expm1 _sparse_expm1":                  Kept, "exp(x) - 1, accurate near 0.", |x| x.exp_m1();
    "log _sparse_log":                      Lost, "The natural logarithm.", |x| x.ln();
    "log2 _sparse_log2":                    Lost, "The logarithm to base 2.", |x| x.log2();
    "log10 _sparse_log10":                  Lost, "The logarithm to base 10.", |x| x.log10();
    "log1p _sparse_log1p":                  Kept, "log(1 + x), accurate near 0.", |x| x.ln_1p();

    "sin _sparse_sin":                      Kept, "The sine of an angle in radians.", |x| x.sin();
    "cos _sparse_cos":                      Lost, "The cosine of an angle in radians.", |x| x.cos();
    "tan _sparse_tan":                      Kept, "The tangent of an angle in radians.", |x| x.tan();
    "arcsin _sparse_arcsin":                Kept, "The inverse sine, in radians.", |x| x.asin();
    "arccos _sparse_arccos":                Lost, "The inverse cosine, in radians.", |x| x.acos();
    "arctan _sparse_arctan":                Kept, "The inverse tangent, in radians.", |x| x.atan();
    "degrees _sparse_degrees":              Kept, "Converts radians to degrees.", |x| x * (180.0 / PI);
    "radians _sparse_radians":              Kept, "Converts degrees to radians.", |x| x * (PI / 180.0);
    "sinh _sparse_sinh":                    Kept, "The hyperbolic sine.", |x| x.sinh();
    "cosh _sparse_cosh":                    Lost, "The hyperbolic cosine.", |x| x.cosh();
    "tanh _sparse_tanh":                    Kept, "The hyperbolic tangent.", |x| x.tanh();
    "arcsinh _sparse_arcsinh":              Kept, "The inverse hyperbolic sine.", |x| x.asinh();
    "arccosh _sparse_arccosh":              Lost, "The inverse hyperbolic cosine.", |x| x.acosh();
    "arctanh _sparse_arctanh":              Kept, "The inverse hyperbolic tangent.", |x| x.atanh();

    "erf _npx_erf":                         Lost, "The error function.", |x| x.erf();
    "erfinv _npx_erfinv":                   Lost, "The inverse of the error function.", |x| x.erfinv();
    "gamma _npx_gamma _sparse_gamma":       Lost, "The gamma function.", |x| x.gamma();
    "gammaln _npx_gammaln _sparse_gammaln": Lost, "The logarithm of the gamma function's magnitude.", |x| x.ln_gamma();

    "sigmoid _sparse_sigmoid":              Lost, "1 / (1 + exp(-x)).", |x| x.sigmoid();
    "_npx_sigmoid":                         Lost, "1 / (1 + exp(-x)).", |x| x.sigmoid();
    "softsign":                             Lost, "x / (1 + abs(x)).", |x| x / (1.0 + x.abs());
}
