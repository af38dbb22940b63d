use std::f64::consts::PI;

use mxide_graph::builtin::Formula;
use mxide_graph::prelude::*;

/// The names, the description and the formula.
type Row = (&'static str, &'static str, fn(Expr) -> Expr);

macro_rules! unary {
    ($($names:literal: $description:literal, $formula:expr;)+) => {
        const ROWS: &[Row] = &[$(($names, $description, $formula)),+];
    };
}

pub fn operators() -> Vec<OpDef> {
    let def = |&(names, description, formula): &Row| {
        OpDef::new(names, description, &["data"], move |()| Formula(Program::new(|[x]| formula(x))))
    };
    ROWS.iter().map(def).collect()
}

/// The description and the formula of an operator in this table, for another family to declare again.
pub fn unary_row(name: &str) -> (&'static str, fn(Expr) -> Expr) {
    let row = ROWS.iter().find(|row| row.0.split(' ').next() == Some(name)).expect("the table has this operator");
    (row.1, row.2)
}

unary! {
    "negative _sparse_negative":           "Negates each element.", |x| -x;
    "abs _sparse_abs":                     "The magnitude of each element.", |x| x.abs();
    "sign _sparse_sign":                   "-1, 0 or 1, by each element's sign.", |x| x.sign();
    "reciprocal":                          "1 / x.", |x| 1.0 / x;
    "square _sparse_square":               "x squared.", |x| x * x;
    "sqrt _sparse_sqrt":                   "The square root.", |x| x.sqrt();
    "rsqrt _sparse_rsqrt":                 "1 / sqrt(x).", |x| 1.0 / x.sqrt();
    "cbrt _sparse_cbrt":                   "The cube root.", |x| x.cbrt();
    "rcbrt":                               "1 / cbrt(x).", |x| 1.0 / x.cbrt();
    "logical_not":                         "1 where x is 0, and 0 elsewhere.", |x| x.eq(0.0);

    "floor _sparse_floor":                 "Rounds down.", |x| x.floor();
    "ceil _sparse_ceil":                   "Rounds up.", |x| x.ceil();
    "trunc _sparse_trunc":                 "Rounds toward zero.", |x| x.trunc();
    "fix _sparse_fix":                     "Rounds toward zero.", |x| x.trunc();
    "round _sparse_round":                 "Rounds to the nearest integer, and halves away from zero.", |x| x.round();
    "rint _sparse_rint":                   "Rounds to the nearest integer, and halves down.",
        |x| select((x - x.floor()).le(x.ceil() - x), x.floor(), x.ceil());

    "exp _sparse_exp":                     "e to the power of x.", |x| x.exp();
    "expm1 _sparse_expm1":                 "exp(x) - 1, accurate near 0.", |x| x.exp_m1();
    "log _sparse_log":                     "The natural logarithm.", |x| x.ln();
    "log2 _sparse_log2":                   "The logarithm to base 2.", |x| x.log2();
    "log10 _sparse_log10":                 "The logarithm to base 10.", |x| x.log10();
    "log1p _sparse_log1p":                 "log(1 + x), accurate near 0.", |x| x.ln_1p();

    "sin _sparse_sin":                     "The sine of an angle in radians.", |x| x.sin();
    "cos _sparse_cos":                     "The cosine of an angle in radians.", |x| x.cos();
    "tan _sparse_tan":                     "The tangent of an angle in radians.", |x| x.tan();
    "arcsin _sparse_arcsin":               "The inverse sine, in radians.", |x| x.asin();
    "arccos _sparse_arccos":               "The inverse cosine, in radians.", |x| x.acos();
    "arctan _sparse_arctan":               "The inverse tangent, in radians.", |x| x.atan();
    "degrees _sparse_degrees":             "Converts radians to degrees.", |x| x * (180.0 / PI);
    "radians _sparse_radians":             "Converts degrees to radians.", |x| x * (PI / 180.0);
    "sinh _sparse_sinh":                   "The hyperbolic sine.", |x| x.sinh();
    "cosh _sparse_cosh":                   "The hyperbolic cosine.", |x| x.cosh();
    "tanh _sparse_tanh":                   "The hyperbolic tangent.", |x| x.tanh();
    "arcsinh _sparse_arcsinh":             "The inverse hyperbolic sine.", |x| x.asinh();
    "arccosh _sparse_arccosh":             "The inverse hyperbolic cosine.", |x| x.acosh();
    "arctanh _sparse_arctanh":             "The inverse hyperbolic tangent.", |x| x.atanh();

    "erf _npx_erf":                        "The error function.", |x| x.erf();
    "erfinv _npx_erfinv":                  "The inverse of the error function.", |x| x.erfinv();
    "gamma _npx_gamma _sparse_gamma":      "The gamma function.", |x| x.gamma();
    "gammaln _npx_gammaln _sparse_gammaln": "The logarithm of the gamma function's magnitude.", |x| x.ln_gamma();

    "relu _sparse_relu":                   "max(x, 0).", |x| x.relu();
    "_npx_relu":                           "max(x, 0).", |x| x.relu();
    "sigmoid _sparse_sigmoid":             "1 / (1 + exp(-x)).", |x| x.sigmoid();
    "_npx_sigmoid":                        "1 / (1 + exp(-x)).", |x| x.sigmoid();
    "softsign":                            "x / (1 + abs(x)).", |x| x / (1.0 + x.abs());

    "zeros_like _sparse_zeros_like":       "Zeros in the shape and type of an array.", |_| 0.0.into();
    "ones_like":                           "Ones in the shape and type of an array.", |_| 1.0.into();
}
