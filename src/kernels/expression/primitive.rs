//! The functions that expressions are made of. Each row holds all that there is to know about one.

use std::cell::RefCell;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

use mxide_tensor::{Element, Float};
use num_traits::Float as Real;

use super::{Expr, MOST_MAPPED, select};
use crate::Maths;
use crate::isa::with_isa_for;
use crate::maths::polygamma;

/// `Variant method: float value [=> exact value], [integer value], "CUDA source", derivatives;`
///
/// The float value must vectorise. If it gives NaN for arguments that it cannot do, the exact value, of f64 arguments,
/// takes its place there. The integer value is of i64 arguments; a function without one is computed in f64 for integers.
/// In the source, `$0` and `$1` are the arguments. The derivatives may use the result, which is cheaper, and spares a
/// backward pass from keeping the arguments.
macro_rules! primitives {
    (
        $(#[$doc:meta])* enum $name:ident<$T:ident>; $maths:ident, $arguments:tt -> $result:ident; $count:literal;
        $(
            $(#[$row_doc:meta])*
            $variant:ident $method:ident: $float:expr $(=> $exact:expr)?, [$($integer:expr)?], $cuda:literal,
                $derivatives:expr;
        )+
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$row_doc])* $variant),+
        }

        #[allow(unused_variables, unused_parens, unreachable_patterns)]
        impl $name {
            /// For a function that the compiler knows, which leaves one arm.
            #[inline(always)]
            pub(super) fn on_float<$T: Float>(self, $maths: Maths, arguments: [$T; $count]) -> $T {
                let primitives!(@pattern $arguments) = arguments;
                match self {
                    $(Self::$variant => $float),+
                }
            }

            /// Runs a loop that is compiled for this one function.
            #[inline(always)]
            fn map_floats<$T: Float>(self, arguments: [&[$T]; $count], results: &mut [$T]) {
                match self {
                    $(Self::$variant => {
                        map(arguments, results, #[inline(always)] |$maths, primitives!(@pattern $arguments)| $float);
                        $(redo_nans(arguments, results, |primitives!(@pattern $arguments)| $exact);)?
                    })+
                }
            }

            /// The compiler narrows the arithmetic to the width of `T` wherever that gives the same bits.
            #[inline(always)]
            fn map_integers<T: Element>(self, arguments: [&[T]; $count], results: &mut [T]) {
                match self {
                    $($(Self::$variant => map(arguments, results, #[inline(always)] |_, arguments| {
                        let primitives!(@pattern $arguments) = widened(arguments);
                        T::of_i64($integer)
                    }),)?)+
                    _ => unreachable!("{self:?} is computed in floating point"),
                }
            }

            pub(super) fn is_exact_on_integers(self) -> bool {
                match self {
                    $(Self::$variant => !stringify!($($integer)?).is_empty()),+
                }
            }

            pub(super) fn cuda_template(self) -> &'static str {
                match self {
                    $(Self::$variant => $cuda),+
                }
            }

            /// The partial derivative by each argument.
            pub(super) fn derivatives(self, arguments: [Expr; $count], $result: Expr) -> [Expr; $count] {
                let primitives!(@pattern $arguments) = arguments;
                match self {
                    $(Self::$variant => $derivatives.map(Expr::from)),+
                }
            }
        }

        #[allow(clippy::should_implement_trait)]
        impl Expr {
            $(primitives!(@method $(#[$row_doc])* $method, $name::$variant, $arguments);)+
        }
    };
    (@pattern ($($argument:ident),+)) => { [$($argument),+] };
    (@method $(#[$doc:meta])* $method:ident, $function:expr, ($x:ident)) => {
        $(#[$doc])*
        pub fn $method(self) -> Expr {
            self.unary($function)
        }
    };
    (@method $(#[$doc:meta])* $method:ident, $function:expr, ($a:ident, $b:ident)) => {
        $(#[$doc])*
        pub fn $method(self, other: impl Into<Expr>) -> Expr {
            self.binary($function, other.into())
        }
    };
}

impl Unary {
    #[inline(never)]
    pub(crate) fn on_floats<T: Float>(self, arguments: &[T], results: &mut [T]) {
        self.map_floats([arguments], results);
    }

    #[inline(never)]
    pub(super) fn on_integers<T: Element>(self, arguments: &[T], results: &mut [T]) {
        self.map_integers([arguments], results);
    }
}

impl Binary {
    #[inline(never)]
    pub(crate) fn on_floats<T: Float>(self, left: &[T], right: &[T], results: &mut [T]) {
        self.map_floats([left, right], results);
    }

    pub(super) fn on_floats_and_constant(self, left: &[f32], right: f32, results: &mut [f32]) {
        thread_local!(static REPEATED: RefCell<[f32; MOST_MAPPED]> = const { RefCell::new([0.0; MOST_MAPPED]) });
        REPEATED.with_borrow_mut(|repeated| {
            // A layer has the same constant for each of its tiles.
            if repeated[0].to_bits() != right.to_bits() {
                repeated.fill(right);
            }
            for (left, results) in left.chunks(MOST_MAPPED).zip(results.chunks_mut(MOST_MAPPED)) {
                self.on_floats(left, repeated, results);
            }
        });
    }

    #[inline(never)]
    pub(super) fn on_integers<T: Element>(self, left: &[T], right: &[T], results: &mut [T]) {
        self.map_integers([left, right], results);
    }
}

/// For functions of one argument or of two.
#[inline(always)]
fn map<T: Element, const N: usize>(arguments: [&[T]; N], results: &mut [T], function: impl Fn(Maths, [T; N]) -> T) {
    with_isa_for::<T, _>(
        #[inline(always)]
        |maths| {
            let len = results.len().min(arguments[0].len()).min(arguments[N - 1].len());
            for index in 0..len {
                // SAFETY: none of the three is shorter. A check would leave the last vector to a scalar loop.
                unsafe {
                    let mut values = [*arguments[0].get_unchecked(index); N];
                    values[N - 1] = *arguments[N - 1].get_unchecked(index);
                    *results.get_unchecked_mut(index) = function(maths, values);
                }
            }
        },
    );
}

#[inline(always)]
fn redo_nans<T: Float, const N: usize>(arguments: [&[T]; N], results: &mut [T], exact: fn([f64; N]) -> f64) {
    if !has_nan(results) {
        return;
    }
    for (index, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_nan()) {
        *result = T::of_f64(exact(arguments.map(|values| values[index].as_f64())));
    }
}

#[inline(never)]
fn has_nan<T: Float>(values: &[T]) -> bool {
    with_isa_for::<T, _>(
        #[inline(always)]
        |_| values.iter().fold(false, |has_nan, value| has_nan | value.is_nan()),
    )
}

#[inline(always)]
fn widened<T: Element, const N: usize>(values: [T; N]) -> [i64; N] {
    let mut wide = [values[0].as_i64(); N];
    wide[N - 1] = values[N - 1].as_i64();
    wide
}

#[inline(always)]
fn truth<T: Float>(condition: bool) -> T {
    if condition { T::ONE } else { T::ZERO }
}

/// The remainder with the divisor's sign, or 0 for a divisor of 0.
fn modulo<T: mxide_tensor::Number>(a: T, b: T) -> T {
    // Dividing the least integer by -1 would overflow.
    if b == T::ZERO || (!T::DTYPE.is_float() && b == -T::ONE) {
        return T::ZERO;
    }
    let rest = a % b;
    if rest != T::ZERO && (rest < T::ZERO) != (b < T::ZERO) { rest + b } else { rest }
}

fn integer_power(base: i64, exponent: i64) -> i64 {
    match (base, u32::try_from(exponent)) {
        (_, Ok(exponent)) => base.wrapping_pow(exponent),
        (1 | -1, _) => base.pow((exponent & 1) as u32),
        _ => 0,
    }
}

fn least_common_multiple(a: i64, b: i64) -> i64 {
    let (a, b) = (a.unsigned_abs(), b.unsigned_abs());
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a.checked_div(divisor).unwrap_or(0).wrapping_mul(b) as i64
}

primitives! {
    /// A function of one argument.
    enum Unary<T>; maths, (x) -> y; 1;
    Neg neg: -x, [x.wrapping_neg()], "-$0", [-1.0];
    Abs abs: Real::abs(x), [x.wrapping_abs()], "fabs($0)", [x.sign()];
    /// -1, 0 or 1; NaN stays NaN.
    Sign sign: if x.is_nan() { x } else { truth::<T>(x > T::ZERO) - truth(x < T::ZERO) }, [x.signum()],
        "$0 != $0 ? $0 : T(($0 > 0) - ($0 < 0))", [0.0];
    Floor floor: x.floor(), [x], "floor($0)", [0.0];
    Ceil ceil: x.ceil(), [x], "ceil($0)", [0.0];
    Trunc trunc: x.trunc(), [x], "trunc($0)", [0.0];
    /// The nearest integer, with halves away from zero.
    Round round: x.round(), [x], "round($0)", [0.0];
    /// The nearest integer, with halves to the even one.
    RoundEven round_even: maths.round_even(x), [x], "rint($0)", [0.0];
    /// NaN stays NaN, in the gradient too.
    Relu relu: maths.max(x, T::ZERO), [x.max(0)], "$0 < 0 ? 0 : $0", [select(y.gt(0.0), 1.0, y)];
    Sqrt sqrt: x.sqrt(), [], "sqrt($0)", [0.5 / y];
    Cbrt cbrt: maths.cbrt(x), [], "cbrt($0)", [1.0 / (3.0 * y * y)];
    Exp exp: maths.exp(x), [], "exp($0)", [y];
    Exp2 exp2: maths.exp2(x), [], "exp2($0)", [y * LN_2];
    Expm1 exp_m1: maths.exp_m1(x), [], "expm1($0)", [x.exp()];
    Ln ln: maths.ln(x), [], "log($0)", [1.0 / x];
    Log2 log2: maths.log2(x), [], "log2($0)", [1.0 / (x * LN_2)];
    Log10 log10: maths.usual_log10(x) => x.log10(), [], "log10($0)", [1.0 / (x * LN_10)];
    Ln1p ln_1p: maths.ln_1p(x), [], "log1p($0)", [1.0 / (1.0 + x)];
    Sin sin: maths.usual_sin_cos(x).0 => x.sin(), [], "sin($0)", [x.cos()];
    Cos cos: maths.usual_sin_cos(x).1 => x.cos(), [], "cos($0)", [-x.sin()];
    Tan tan: maths.usual_tan(x) => x.tan(), [], "tan($0)", [1.0 + y * y];
    Asin asin: maths.asin(x), [], "asin($0)", [1.0 / (1.0 - x * x).sqrt()];
    Acos acos: maths.acos(x), [], "acos($0)", [-1.0 / (1.0 - x * x).sqrt()];
    Atan atan: maths.usual_atan2(x, T::ONE), [], "atan($0)", [1.0 / (1.0 + x * x)];
    Sinh sinh: maths.usual_sinh(x) => x.sinh(), [], "sinh($0)", [x.cosh()];
    Cosh cosh: maths.usual_cosh(x) => x.cosh(), [], "cosh($0)", [x.sinh()];
    Tanh tanh: maths.tanh(x), [], "tanh($0)", [1.0 - y * y];
    Asinh asinh: maths.usual_asinh(x) => libm::asinh(x), [], "asinh($0)", [1.0 / x.hypot(1.0)];
    Acosh acosh: maths.usual_acosh(x) => if x < 1.0 { f64::NAN } else { libm::acosh(x) }, [], "acosh($0)",
        [1.0 / (x * x - 1.0).sqrt()];
    Atanh atanh: maths.atanh(x), [], "atanh($0)", [1.0 / (1.0 - x * x)];
    Sigmoid sigmoid: maths.sigmoid(x), [], "1 / (1 + exp(-$0))", [y * (1.0 - y)];
    /// `x * sigmoid(x)`.
    Swish swish: x * maths.sigmoid(x), [], "$0 * (1 / (1 + exp(-$0)))", [x.sigmoid() * (1.0 - y) + y];
    /// `ln(1 + eˣ)`.
    Softplus softplus: maths.softplus(x), [], "fmax($0, T(0)) + log1p(exp(-fabs($0)))", [x.sigmoid()];
    Gelu gelu: maths.gelu(x), [], "$0 / 2 * (1 + erf($0 * T(0.7071067811865476)))",
        [0.5 + 0.5 * (x * FRAC_1_SQRT_2).erf() + x * (-0.5 * x * x).exp() * (0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI)];
    Erf erf: maths.erf(x), [], "erf($0)", [FRAC_2_SQRT_PI * (-x * x).exp()];
    Erfinv erfinv: maths.erfinv(x), [], "erfinv($0)", [(y * y).exp() / FRAC_2_SQRT_PI];
    Gamma gamma: maths.usual_gamma(x) => libm::tgamma(x), [], "tgamma($0)", [y * x.polygamma(0.0)];
    /// The logarithm of the gamma function's magnitude.
    LnGamma ln_gamma: maths.usual_ln_gamma(x) => libm::lgamma(x), [], "lgamma($0)", [x.polygamma(0.0)];
}

primitives! {
    /// A function of two arguments. Comparisons give 1 or 0.
    enum Binary<T>; maths, (a, b) -> y; 2;
    Add add: a + b, [a.wrapping_add(b)], "$0 + $1", [1.0, 1.0];
    Sub sub: a - b, [a.wrapping_sub(b)], "$0 - $1", [1.0, -1.0];
    Mul mul: a * b, [a.wrapping_mul(b)], "$0 * $1", [b, a];
    /// Integers truncate, and give 0 for a divisor of 0.
    Div div: a / b, [if b == 0 { 0 } else { a.wrapping_div(b) }], "divide($0, $1)", [1.0 / b, -a / b / b];
    /// The remainder with the divisor's sign, or 0 for a divisor of 0.
    Mod modulo: maths.usual_modulo(a, b) => modulo(a, b), [modulo(a, b)],
        "$1 == 0 ? 0 : fmod($0, $1) + (fmod($0, $1) != 0 && ($0 < 0) != ($1 < 0) ? $1 : 0)",
        [1.0.into(), -(a / b).floor()];
    Pow pow: maths.usual_pow(a, b) => a.powf(b), [integer_power(a, b)], "pow($0, $1)",
        [select(b.eq(0.0), 0.0, b * a.pow(b - 1.0)), select(y.eq(0.0), 0.0, y * a.ln())];
    Hypot hypot: maths.usual_hypot(a, b) => a.hypot(b), [], "hypot($0, $1)",
        [select(y.eq(0.0), 0.0, a / y), select(y.eq(0.0), 0.0, b / y)];
    Atan2 atan2: maths.usual_atan2(a, b) => a.atan2(b), [], "atan2($0, $1)",
        [b / (a * a + b * b), -a / (a * a + b * b)];
    /// The magnitude of the first with the sign of the second.
    CopySign copysign: a.copysign(b), [if (a < 0) == (b < 0) { a } else { a.wrapping_neg() }], "copysign($0, $1)",
        [Expr::from(1.0).copysign(a) * Expr::from(1.0).copysign(b), 0.0.into()];
    /// The first where it is positive, and elsewhere `eᵃ - 1` times the second.
    Elu elu: maths.elu(a, b), [], "$0 > 0 ? $0 : expm1($0) * $1",
        [select(a.gt(0.0), 1.0, a.exp() * b), select(a.gt(0.0), 0.0, a.exp_m1())];
    BitAnd bit_and: T::of_i64(a.as_i64() & b.as_i64()), [a & b], "(long long)$0 & (long long)$1", [0.0, 0.0];
    BitOr bit_or: T::of_i64(a.as_i64() | b.as_i64()), [a | b], "(long long)$0 | (long long)$1", [0.0, 0.0];
    BitXor bit_xor: T::of_i64(a.as_i64() ^ b.as_i64()), [a ^ b], "(long long)$0 ^ (long long)$1", [0.0, 0.0];
    Lcm lcm: T::of_i64(least_common_multiple(a.as_i64(), b.as_i64())), [least_common_multiple(a, b)],
        "[](long long a, long long b) { long long d = a, r = b; while (r) { long long n = d % r; d = r; r = n; } \
         return d ? fabs(T(a / d * b)) : T(0); }($0, $1)",
        [0.0, 0.0];
    /// NaN if either is. A tie's gradient goes to the first.
    Max max: maths.max(a, b), [a.max(b)], "$0 > $1 || $0 != $0 ? $0 : $1", [a.ge(b), a.lt(b)];
    /// NaN if either is. A tie's gradient goes to the first.
    Min min: maths.min(a, b), [a.min(b)], "$0 < $1 || $0 != $0 ? $0 : $1", [a.le(b), a.gt(b)];
    /// The derivative of the digamma function of the order that the second argument gives.
    Polygamma polygamma: T::of_f64(polygamma(b.as_f64() as u32, a.as_f64())), [], "",
        [a.polygamma(b + 1.0), 0.0.into()];
    Eq eq: truth(a == b), [(a == b).into()], "$0 == $1", [0.0, 0.0];
    Ne ne: truth(a != b), [(a != b).into()], "$0 != $1", [0.0, 0.0];
    Lt lt: truth(a < b), [(a < b).into()], "$0 < $1", [0.0, 0.0];
    Le le: truth(a <= b), [(a <= b).into()], "$0 <= $1", [0.0, 0.0];
    Gt gt: truth(a > b), [(a > b).into()], "$0 > $1", [0.0, 0.0];
    Ge ge: truth(a >= b), [(a >= b).into()], "$0 >= $1", [0.0, 0.0];
}
