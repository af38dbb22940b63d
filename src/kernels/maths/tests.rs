//! Each primitive beside libm, on every kind of number, and exact where programs count on that.

use mxide_tensor::Float;

use crate::expression::{Binary, Unary};
use crate::testing::noise;

/// Special values, a spread over all exponents, and many of everyday size.
fn arguments<T: Float>() -> Vec<T> {
    let specials = [0.0, 0.5, 1.0, 2.0, 3.0, 23.0, 88.6, 171.0, 709.7, 1e-310, 1e-40, f64::INFINITY, f64::NAN];
    let mut values: Vec<f64> = specials.into_iter().flat_map(|x| [x, -x]).collect();
    values.extend((0..u32::MAX).step_by(1_300_021).map(|bits| f64::from(f32::from_bits(bits))));
    values.extend((0..u64::MAX).step_by(9_007_199_254_740_997).map(f64::from_bits));
    for (seed, scale) in [1.0, 6.0, 30.0, 700.0, 1e5].into_iter().enumerate() {
        values.extend(noise::<f64>(2000, seed as u32).iter().map(|x| x * scale / 1.000_000_1));
    }
    values.into_iter().map(T::of_f64).collect()
}

/// In units of the last place of `T`.
fn error<T: Float>(got: T, exact: f64) -> f64 {
    let expected = T::of_f64(exact);
    if got.is_nan() || expected.is_nan() || expected.is_infinite() {
        return if got == expected || (got.is_nan() && expected.is_nan()) { 0.0 } else { f64::INFINITY };
    }
    if got.is_sign_negative() != expected.is_sign_negative() && expected == T::ZERO {
        return f64::INFINITY;
    }
    let magnitude = exact.abs().max(T::min_positive_value().as_f64());
    (got.as_f64() - exact).abs() / magnitude.log2().floor().exp2() / T::epsilon().as_f64()
}

fn unary<T: Float>(function: Unary, arguments: &[T]) -> Vec<T> {
    let mut results = arguments.to_vec();
    function.on_floats(arguments, &mut results);
    results
}

fn binary<T: Float>(function: Binary, left: &[T], right: &[T]) -> Vec<T> {
    let mut results = left.to_vec();
    function.on_floats(left, right, &mut results);
    results
}

/// Newton's method on libm's functions.
fn erfinv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 || y.is_nan() {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let step = |x: f64, _| {
        let miss = if size < 0.5 { libm::erf(x) - size } else { 1.0 - size - libm::erfc(x) };
        x - miss / (std::f64::consts::FRAC_2_SQRT_PI * (-x * x).exp())
    };
    (0..60).fold(0.0, step).copysign(y)
}

fn modulo(a: f64, b: f64) -> f64 {
    let rest = if b == 0.0 { 0.0 } else { a % b };
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

/// A function, the most units in the last place that it may be from a reference, and that reference.
type Limit<F, R> = (F, f64, R);

type OfOne = fn(f64) -> f64;
type OfTwo = fn(f64, f64) -> f64;

/// The limits allow for the references' own errors in f64.
const UNARY: [Limit<Unary, OfOne>; 24] = [
    (Unary::Cbrt, 2.0, libm::cbrt),
    (Unary::Exp, 1.5, f64::exp),
    (Unary::Exp2, 1.5, f64::exp2),
    (Unary::Expm1, 3.0, f64::exp_m1),
    (Unary::Ln, 1.5, f64::ln),
    (Unary::Log2, 2.0, f64::log2),
    (Unary::Log10, 2.0, f64::log10),
    (Unary::Ln1p, 3.0, f64::ln_1p),
    (Unary::Sin, 2.0, f64::sin),
    (Unary::Cos, 2.0, f64::cos),
    (Unary::Tan, 4.0, f64::tan),
    (Unary::Asin, 4.0, f64::asin),
    (Unary::Acos, 4.0, f64::acos),
    (Unary::Atan, 3.0, f64::atan),
    (Unary::Sinh, 3.0, f64::sinh),
    (Unary::Cosh, 2.0, f64::cosh),
    (Unary::Tanh, 4.0, f64::tanh),
    (Unary::Asinh, 4.0, libm::asinh),
    (Unary::Acosh, 4.0, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    (Unary::Atanh, 4.0, libm::atanh),
    (Unary::Erf, 3.0, libm::erf),
    (Unary::Erfinv, 5.0, erfinv),
    (Unary::Gamma, 12.0, libm::tgamma),
    (Unary::LnGamma, 12.0, libm::lgamma),
];

const BINARY: [Limit<Binary, OfTwo>; 4] = [
    (Binary::Pow, 2.0, f64::powf),
    (Binary::Hypot, 1.5, f64::hypot),
    (Binary::Atan2, 4.0, f64::atan2),
    (Binary::Mod, 0.5, modulo),
];

fn misses<T: Float>() -> Vec<String> {
    let points = arguments::<T>();
    let mut misses = Vec::new();
    let mut note_worst = |name: String, limit: f64, errors: &mut dyn Iterator<Item = (f64, String)>| {
        let (error, place) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        misses.extend((error > limit).then(|| format!("{} {name}({place}) is off by {error}", T::DTYPE)));
    };
    for (function, limit, exact) in UNARY {
        let pairs = points.iter().zip(unary(function, &points));
        let mut errors = pairs.map(|(x, got)| (error(got, exact(x.as_f64())), format!("{x:?}")));
        note_worst(format!("{function:?}"), limit, &mut errors);
    }
    // Every special value meets every other, and the rest meet their neighbours and some small numbers.
    let specials = points[..26].iter().flat_map(|&a| points[..26].iter().map(move |&b| (a, b)));
    let neighbours = points.windows(2).map(|pair| (pair[0], pair[1]));
    let small = points.iter().zip((-12..12).cycle()).map(|(&a, b)| (a, T::of_f64(f64::from(b) / 4.0)));
    let (left, right): (Vec<T>, Vec<T>) = specials.chain(neighbours).chain(small).unzip();
    for (function, limit, exact) in BINARY {
        let triples = left.iter().zip(&right).zip(binary(function, &left, &right));
        let mut errors =
            triples.map(|((a, b), got)| (error(got, exact(a.as_f64(), b.as_f64())), format!("{a:?}, {b:?}")));
        note_worst(format!("{function:?}"), limit, &mut errors);
    }
    misses
}

#[test]
fn functions_are_within_a_few_units_in_the_last_place() {
    assert_eq!([misses::<f32>(), misses::<f64>()].concat(), [""; 0]);
}

#[test]
fn gelu_is_right_to_the_last_places_of_its_argument() {
    let points = arguments::<f32>();
    for (&x, got) in points.iter().zip(unary(Unary::Gelu, &points)) {
        let wide = f64::from(x);
        let exact = wide * libm::erfc(-wide / 2f64.sqrt()) / 2.0;
        let is_near = (f64::from(got) - exact).abs() <= 2e-7 * wide.abs() + 1e-44;
        assert!(
            is_near || f64::from(got) == exact || (got.is_nan() && exact.is_nan()),
            "gelu({x}) is {got}, not {exact}"
        );
    }
}

fn check_whole_results<T: Float>() {
    let of = |values: &[f64]| values.iter().map(|&value| T::of_f64(value)).collect::<Vec<_>>();
    let largest = 1.0 / T::epsilon().as_f64();
    let pairs = (-40..=40).flat_map(|base| (0..50).map(move |exponent| (f64::from(base), exponent)));
    let pairs = pairs.filter(|&(base, exponent)| base.powi(exponent).abs() <= largest);
    for (base, exponent) in pairs {
        let (power, exponent) = (base.powi(exponent), f64::from(exponent));
        assert_eq!(binary(Binary::Pow, &of(&[base]), &of(&[exponent])), of(&[power]), "{base}^{exponent}");
        let inverse = match (base, exponent) {
            (_, 3.0) => Some((Unary::Cbrt, base)),
            (2.0, _) => Some((Unary::Log2, exponent)),
            (10.0, _) => Some((Unary::Log10, exponent)),
            _ => None,
        };
        inverse.inspect(|&(function, root)| assert_eq!(unary(function, &of(&[power])), of(&[root]), "{function:?}"));
    }
    assert_eq!(unary(Unary::Exp2, &of(&[-3.0, 0.0, 10.0])), of(&[0.125, 1.0, 1024.0]));
    assert_eq!(unary(Unary::Gamma, &of(&[1.0, 2.0, 6.0, 11.0])), of(&[1.0, 1.0, 120.0, 3_628_800.0]));
    assert_eq!(unary(Unary::LnGamma, &of(&[1.0, 2.0])), of(&[0.0, 0.0]));
    assert_eq!(binary(Binary::Hypot, &of(&[3.0, 0.0]), &of(&[4.0, 0.0])), of(&[5.0, 0.0]));
}

#[test]
fn whole_results_are_exact() {
    check_whole_results::<f32>();
    check_whole_results::<f64>();
}
