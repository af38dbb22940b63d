//! Elementwise functions. Most are expressions of the elementwise family, with NumPy's broadcasting and booleans.

use mxide_graph::prelude::*;
use mxide_ops_elementwise::{Clip, ScalarExpression, ScalarParams, binary_row, broadcast_inputs, unary_row};

use crate::promotion::Typing::{self, Boolean, Float, Integer, Promoted, Real, Rounded, Whole};
use crate::promotion::has_fraction;
use crate::recipe::{Composed, Recipe};

/// Each has the expression of the operator whose name follows `_npi_` in its last alias.
const UNARY: &[(&str, Typing)] = &[
    ("_npi_absolute _npi_abs", Promoted),
    ("_npi_arccos", Real),
    ("_npi_arccosh", Real),
    ("_npi_arcsin", Real),
    ("_npi_arcsinh", Real),
    ("_npi_arctan", Real),
    ("_npi_arctanh", Real),
    ("_npi_cbrt", Real),
    ("_npi_ceil", Rounded),
    ("_npi_cos", Real),
    ("_npi_cosh", Real),
    ("_npi_degrees", Real),
    ("_npi_exp", Real),
    ("_npi_expm1", Real),
    ("_npi_fix", Rounded),
    ("_npi_floor", Rounded),
    ("_npi_log", Real),
    ("_npi_log10", Real),
    ("_npi_log1p", Real),
    ("_npi_log2", Real),
    ("_npi_negative", Whole),
    ("_npi_radians", Real),
    ("_npi_reciprocal", Whole),
    ("_npi_rint", Rounded),
    ("_npi_sign", Whole),
    ("_npi_sin", Real),
    ("_npi_sinh", Real),
    ("_npi_sqrt", Real),
    ("_npi_square", Whole),
    ("_npi_tan", Real),
    ("_npi_tanh", Real),
    ("_npi_trunc", Rounded),
];

struct Ufunc {
    program: Program,
    typing: Typing,
    scalar: Option<ScalarParams>,
}

/// The front end calls every scalar an integer. A fraction makes integers float32, as division does, unless the output
/// is given, as in `x *= 0.5`.
fn dtypes_with_scalar(params: &ScalarParams, dtypes: &mut DTypes) -> Result<()> {
    let has_integers = dtypes.input(0).is_some_and(|dtype| !dtype.is_float());
    if params.is_int && has_fraction(params.scalar) && has_integers {
        return dtypes.set_output(0, dtypes.output(0).unwrap_or(DType::F32));
    }
    params.dtypes(dtypes)
}

impl Signature for Ufunc {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if shapes.input_count() == 1 { shapes.all_same() } else { broadcast_inputs(shapes) }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match &self.scalar {
            Some(scalar) if matches!(self.typing, Promoted | Whole | Rounded) => dtypes_with_scalar(scalar, dtypes),
            _ => self.typing.apply(dtypes),
        }
    }
}

impl Operator for Ufunc {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.program)
    }
}

/// The operators of two arrays, of an array and a scalar, and of a scalar and an array. A name may be `""`.
fn binary(names: [&'static str; 3], typing: Typing, row: (&'static str, fn(Expr, Expr) -> Expr)) -> [OpDef; 3] {
    let ([arrays, right, left], (about, expression)) = (names, row);
    let with_scalar = move |name, is_left| {
        OpDef::new(name, about, &["data"], move |params: ScalarParams| Ufunc {
            program: ScalarExpression { expression, is_left }.program(params.scalar),
            typing,
            scalar: Some(params),
        })
    };
    let inputs = if matches!(arrays, "_npi_arctan2" | "_npi_hypot") { &["x1", "x2"] } else { &["lhs", "rhs"] };
    let of_arrays = move |()| Ufunc { program: Program::new(|[a, b]| expression(a, b)), typing, scalar: None };
    [OpDef::new(arrays, about, inputs, of_arrays), with_scalar(right, false), with_scalar(left, true)]
}

/// `"add"` declares `_npi_add` and `_npi_add_scalar`, and `"subtract" "r"` also `_npi_rsubtract_scalar`.
macro_rules! binary {
    ($($name:literal $($left:literal)?: $typing:ident, $row:expr;)+) => {
        [$(binary(
            [
                concat!("_npi_", $name),
                concat!("_npi_", $name, "_scalar"),
                concat!($("_npi_", $left, $name, "_scalar")?),
            ],
            $typing,
            $row,
        )),+]
    };
}

fn binary_operators() -> impl Iterator<Item = OpDef> {
    let rows = binary! {
        "add":             Promoted, binary_row("broadcast_add");
        "subtract" "r":    Promoted, binary_row("broadcast_sub");
        "multiply":        Promoted, binary_row("broadcast_mul");
        "mod" "r":         Whole, binary_row("broadcast_mod");
        "power" "r":       Whole, binary_row("broadcast_power");
        "true_divide" "r": Float, ("Divides. Integers give float32.", |a, b| a / b);
        "arctan2" "r":     Float, ("The angle of the point (x2, x1), in radians.", Expr::atan2);
        "copysign" "r":    Rounded, ("The magnitude of the first with the sign of the second.", Expr::copysign);
        "ldexp" "r":       Real, ("The first times 2 to the power of the second.", |a, b| a * b.exp2());
        "lcm":             Integer, ("The least common multiple.", Expr::lcm);
        "bitwise_and":     Integer, ("The bits that both have.", Expr::bit_and);
        "bitwise_or":      Integer, ("The bits that either has.", Expr::bit_or);
        "bitwise_xor":     Integer, ("The bits that exactly one has.", Expr::bit_xor);
        "equal":           Boolean, binary_row("broadcast_equal");
        "not_equal":       Boolean, binary_row("broadcast_not_equal");
        "greater":         Boolean, binary_row("broadcast_greater");
        "greater_equal":   Boolean, binary_row("broadcast_greater_equal");
        "less":            Boolean, binary_row("broadcast_lesser");
        "less_equal":      Boolean, binary_row("broadcast_lesser_equal");
    };
    rows.into_iter().flatten().filter(|def| !def.name().is_empty())
}

/// MXNet has these as aliases of operators that keep an array's type.
fn promoting_aliases() -> [OpDef; 7] {
    let [maximum, maximum_scalar, _] =
        binary(["_npi_maximum", "_npi_maximum_scalar", ""], Promoted, binary_row("broadcast_maximum"));
    let [minimum, minimum_scalar, _] =
        binary(["_npi_minimum", "_npi_minimum_scalar", ""], Promoted, binary_row("broadcast_minimum"));
    let [hypot, hypot_scalar, _] = binary(["_npi_hypot", "_npi_hypot_scalar", ""], Real, binary_row("broadcast_hypot"));
    let clip = |clip: Clip| {
        // The front end passes an infinity for a bound that is left out.
        let is_real = |bound: Scalar| bound.get::<f64>().is_finite() && has_fraction(bound);
        let typing = if is_real(clip.a_min) || is_real(clip.a_max) { Real } else { Promoted };
        Ufunc { program: clip.program(), typing, scalar: None }
    };
    [
        maximum.standing_for("broadcast_maximum"),
        maximum_scalar.standing_for("_maximum_scalar"),
        minimum.standing_for("broadcast_minimum"),
        minimum_scalar.standing_for("_minimum_scalar"),
        hypot,
        hypot_scalar.standing_for("_hypot_scalar"),
        OpDef::new("_npi_clip", Clip::DESCRIPTION, &["data"], clip).standing_for("clip"),
    ]
}

struct Invert;

impl Recipe for Invert {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        Integer.apply(dtypes)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let all_bits = if graph.dtype(inputs[0]) == DType::Bool { 1.0 } else { -1.0 };
        Ok(graph.expression([inputs[0]], |[x]| x.bit_xor(all_bits))?.alone())
    }
}

params! {
    struct Around {
        /// The decimal places to keep. A negative number rounds to tens, hundreds and so on.
        decimals: i32 = 0,
    }
}

impl Recipe for Around {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let scale = 10f64.powi(self.decimals.saturating_abs());
        let dtype = graph.dtype(inputs[0]);
        if self.decimals >= 0 && !dtype.is_float() {
            return Ok(inputs.into());
        }
        let data = graph.cast(inputs[0], dtype.as_float());
        let rounded = graph.expression([data], |[x]| {
            // Where the scale overflows, every digit is kept or none is.
            let (up, down) = ((x * scale).round_even(), (x / scale).round_even());
            match self.decimals {
                0.. => select(up.abs().lt(f64::INFINITY), up / scale, x),
                _ => select(down.eq(0.0), down, down * scale),
            }
        })?;
        Ok(rounded.alone())
    }
}

params! {
    struct NanToNum {
        /// Whether the front end makes a copy, which makes no difference here.
        #[ignored = "the front end chooses the output by it"]
        copy: bool = true,
        /// What NaN becomes.
        nan: f64 = 0.0,
        /// What infinity becomes; by default, the type's greatest number.
        posinf: Option<f64> = None,
        /// What negative infinity becomes; by default, the type's least number.
        neginf: Option<f64> = None,
    }
}

impl Recipe for NanToNum {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let greatest = match graph.dtype(inputs[0]) {
            DType::F16 => mxide_tensor::f16::MAX.as_f64(),
            DType::BF16 => mxide_tensor::bf16::MAX.as_f64(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ => return Ok(inputs.into()),
        };
        let finite = graph.expression([inputs[0]], |[x]| {
            let infinite = select(x.gt(0.0), self.posinf.unwrap_or(greatest), self.neginf.unwrap_or(-greatest));
            select(x.ne(x), self.nan, select(x.abs().eq(f64::INFINITY), infinite, x))
        })?;
        Ok(finite.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let of_one = |names, about, expression: fn(Expr) -> Expr, typing| {
        let build = move |()| Ufunc { program: Program::new(|[x]| expression(x)), typing, scalar: None };
        OpDef::new(names, about, &["x"], build)
    };
    let unary = UNARY.iter().map(|&(names, typing)| {
        let (about, expression) = unary_row(names.rsplit("_npi_").next().unwrap_or(names));
        of_one(names, about, expression, typing)
    });
    let test = |name, about, expression: fn(Expr) -> Expr| of_one(name, about, expression, Boolean);
    let others = [
        test("_npi_logical_not", "Whether each element is 0.", |x| x.eq(0.0)),
        test("_npi_isnan", "Whether each element is NaN.", |x| x.ne(x)),
        test("_npi_isinf", "Whether each element is infinite.", |x| x.abs().eq(f64::INFINITY)),
        test("_npi_isposinf", "Whether each element is positive infinity.", |x| x.eq(f64::INFINITY)),
        test("_npi_isneginf", "Whether each element is negative infinity.", |x| x.eq(f64::NEG_INFINITY)),
        test("_npi_isfinite", "Whether each element is neither infinite nor NaN.", |x| x.abs().lt(f64::INFINITY)),
        OpDef::new("_npi_bitwise_not", "Inverts each bit.", &["x"], |()| Composed(Invert)),
        OpDef::new("_npi_around", "Rounds to decimal places, and halves to even.", &["x"], Composed::<Around>),
        OpDef::new("_npi_nan_to_num", "Replaces NaN and infinities by numbers.", &["data"], Composed::<NanToNum>),
    ];
    unary.chain(binary_operators()).chain(promoting_aliases()).chain(others).collect()
}
