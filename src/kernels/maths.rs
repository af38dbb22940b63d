//! Elementary functions without branches or calls for f32, so that the loops around them vectorise.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use mxide_tensor::{DType, Float, Number};

/// ln 2 in two parts; multiples of the first are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;
/// Adding this leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;
/// Enough independent partial results to fill two of the widest vectors.
const LANES: usize = 32;

/// What [`vectorized!`](crate::vectorized) hands to its body.
#[derive(Clone, Copy)]
pub struct Maths {
    /// Without the instruction, `mul_add` is a slow library call.
    has_fma: bool,
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident: $single:ident, $double:expr;)+) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T: Float>(self, x: T) -> T {
            if T::DTYPE == DType::F32 { T::of_f64(self.$single(x.cast()).into()) } else { T::of_f64($double(x.cast())) }
        }
    )+};
}

impl Maths {
    #[inline(always)]
    pub(crate) fn new(has_fma: bool) -> Self {
        Self { has_fma }
    }

    functions! {
        exp: exp_f32, f64::exp;
        /// The natural logarithm.
        ln: ln_f32, f64::ln;
        tanh: tanh_f32, f64::tanh;
        erf: erf_f32, libm::erf;
    }

    /// `a * b + c`.
    #[inline(always)]
    pub fn mul_add<T: Float>(self, a: T, b: T, c: T) -> T {
        if self.has_fma { a.mul_add(b, c) } else { a * b + c }
    }

    #[inline(always)]
    pub fn sigmoid<T: Float>(self, x: T) -> T {
        T::ONE / (T::ONE + self.exp(-x))
    }

    /// `ln(1 + x)`, accurate near 0.
    #[inline(always)]
    pub fn ln_1p<T: Float>(self, x: T) -> T {
        // The quotient corrects for what rounding the sum lost.
        let sum = T::ONE + x;
        let corrected = self.ln(sum) * (x / (sum - T::ONE));
        if sum == T::ONE || x == T::HIGHEST { x } else { corrected }
    }

    /// `ln(1 + eˣ)`.
    #[inline(always)]
    pub fn softplus<T: Float>(self, x: T) -> T {
        self.max(x, T::ZERO) + self.ln_1p(self.exp(-num_traits::Float::abs(x)))
    }

    #[inline(always)]
    pub fn gelu<T: Float>(self, x: T) -> T {
        let half = x * T::of_f64(0.5);
        self.mul_add(half, self.erf(x * T::FRAC_1_SQRT_2()), half)
    }

    /// The greater, or NaN if either is.
    #[inline(always)]
    #[allow(clippy::eq_op)]
    pub fn max<T: Number>(self, a: T, b: T) -> T {
        if (a > b) | (a != a) { a } else { b }
    }

    /// The lesser, or NaN if either is.
    #[inline(always)]
    #[allow(clippy::eq_op)]
    pub fn min<T: Number>(self, a: T, b: T) -> T {
        if (a < b) | (a != a) { a } else { b }
    }

    /// Combines `term(a[i], b[i])` over two equally long slices, in an order that depends only on their length.
    #[inline(always)]
    pub fn fold_pairs<T: Copy, A: Copy>(
        self,
        (a, b): (&[T], &[T]),
        identity: A,
        term: impl Fn(T, T) -> A,
        combine: impl Fn(A, A) -> A,
    ) -> A {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let mut total = identity;
        if !a.is_empty() {
            let mut lanes = [identity; LANES];
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    lanes[lane] = combine(lanes[lane], term(a[lane], b[lane]));
                }
            }
            for width in [16, 8, 4, 2, 1] {
                for lane in 0..width {
                    lanes[lane] = combine(lanes[lane], lanes[lane + width]);
                }
            }
            total = lanes[0];
        }
        for (&a, &b) in a_rest.iter().zip(b_rest) {
            total = combine(total, term(a, b));
        }
        total
    }

    /// The sum of `term(value)`.
    #[inline(always)]
    pub fn sum<T: Float>(self, values: &[T], term: impl Fn(T) -> T) -> T {
        self.fold_pairs((values, values), T::ZERO, |value, _| term(value), |a, b| a + b)
    }

    /// The sum of `term(a[i], b[i])`. Only short runs are summed in `A`, so its error does not grow with the length.
    #[inline(always)]
    pub fn long_sum<T: Copy, A: Float>(self, (a, b): (&[T], &[T]), term: impl Fn(T, T) -> A + Copy) -> f64 {
        const RUN: usize = 64 * LANES;
        let mut total = 0.0;
        for pair in a.chunks(RUN).zip(b.chunks(RUN)) {
            total += self.fold_pairs(pair, A::ZERO, term, |a, b| a + b).as_f64();
        }
        total
    }

    #[inline(always)]
    pub fn dot<T: Float>(self, a: &[T], b: &[T]) -> T {
        self.fold_pairs((a, b), T::ZERO, |a, b| a * b, |a, b| a + b)
    }

    #[inline(always)]
    fn polynomial<const N: usize>(self, x: f32, highest_first: [f32; N]) -> f32 {
        let mut sum = highest_first[0];
        for &coefficient in &highest_first[1..] {
            sum = self.mul_add(sum, x, coefficient);
        }
        sum
    }

    /// `n` and `p` such that `eˣ = 2ⁿ (1 + p)`.
    #[inline(always)]
    fn split_exp(self, x: f32) -> (i32, f32) {
        let shifted = self.mul_add(x, LOG2_E, ROUNDER);
        let whole = shifted - ROUNDER;
        let rest = self.mul_add(whole, -LN_2_LOW, self.mul_add(whole, -LN_2_HIGH, x));
        let series = self.polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
        (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, self.mul_add(rest * rest, series, rest))
    }

    #[inline(always)]
    fn exp_f32(self, x: f32) -> f32 {
        let (exponent, fraction) = self.split_exp(x.clamp(-104.0, 89.0));
        // Two factors reach the subnormal numbers and infinity, which one could not.
        (1.0 + fraction) * power_of_two(exponent >> 1) * power_of_two(exponent.wrapping_sub(exponent >> 1))
    }

    #[inline(always)]
    fn tanh_f32(self, x: f32) -> f32 {
        let (exponent, fraction) = self.split_exp((2.0 * x.abs()).clamp(0.0, 20.0));
        let exp_minus_one = self.mul_add(power_of_two(exponent), fraction, power_of_two(exponent) - 1.0);
        (exp_minus_one / (exp_minus_one + 2.0)).copysign(x)
    }

    #[inline(always)]
    fn ln_f32(self, x: f32) -> f32 {
        let (normal, bias) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, -23) } else { (x, 0) };
        let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
        let fraction = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32)) - 1.0;
        // ln(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - sf.
        let s = fraction / (2.0 + fraction);
        let series = s * s * self.polynomial(s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
        let whole = (exponent + bias) as f32;
        let small_terms = self.mul_add(s, series - fraction, whole * LN_2_LOW);
        let finite = self.mul_add(whole, LN_2_HIGH, fraction + small_terms);
        let at_most_zero = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
        let positive = if x == f32::INFINITY { x } else { finite };
        if x > 0.0 { positive } else { at_most_zero }
    }

    #[inline(always)]
    fn erf_f32(self, x: f32) -> f32 {
        // Least-squares fits at Chebyshev points: of erf(x) / x in x² on 0..1, and of ln erfc(1 + t) on 0..3.
        const NEAR: [f32; 7] =
            [7.882_497e-5, -8.018_855e-4, 5.189_312e-3, -0.026_854_329, 0.112_835_97, -0.376_126_26, TWO_BY_ROOT_PI];
        const FAR: [f32; 9] = [
            1.614_061_6e-6,
            -3.267_813e-5,
            3.188_289e-4,
            -2.050_620_7e-3,
            0.010_072_461,
            -0.041_571_494,
            -0.843_106_4,
            -2.638_967_5,
            -1.849_605_6,
        ];
        const TWO_BY_ROOT_PI: f32 = std::f32::consts::FRAC_2_SQRT_PI;
        let (exponent, fraction) = self.split_exp(self.polynomial((x.abs() - 1.0).clamp(0.0, 3.0), FAR));
        let far = (1.0 - (1.0 + fraction) * power_of_two(exponent)).copysign(x);
        let near = x * self.polynomial(x * x, NEAR);
        if x.abs() > 1.0 { far } else { near }
    }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ulps(name: &str, limit: u32, function: fn(Maths, f32) -> f32, exact: fn(f64) -> f64) {
        let specials = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for x in (0..u32::MAX).step_by(30_011).map(f32::from_bits).chain(specials) {
            for has_fma in [false, true] {
                let (got, expected) = (function(Maths::new(has_fma), x), exact(x.into()) as f32);
                let is_close = got == expected || got.to_bits().abs_diff(expected.to_bits()) <= limit;
                assert!(if expected.is_nan() { got.is_nan() } else { is_close }, "{name}({x}) = {got}, not {expected}");
            }
        }
    }

    #[test]
    fn functions_are_within_a_few_units_in_the_last_place() {
        assert_ulps("exp", 1, Maths::exp, f64::exp);
        assert_ulps("ln", 1, Maths::ln, f64::ln);
        assert_ulps("ln_1p", 3, Maths::ln_1p, f64::ln_1p);
        assert_ulps("tanh", 3, Maths::tanh, f64::tanh);
        assert_ulps("erf", 3, Maths::erf, libm::erf);
    }
}
