//! Powers, roots and remainders. Programs count on these being exact where they can be, as in 10³ and log₁₀ 1000, so they
//! are computed with more digits than their results have.

use std::f64::consts::{LOG2_E, LOG10_E};

use mxide_tensor::{DType, Float};

use super::exponential::{EXP_SERIES, ln_2_parts, logarithm_or_limit, rounder, split_exponent, times_power_of_two};
use super::{INVERSE_ODDS, Maths, abs, clamp, number};

/// What rounding `LOG10_E` lost.
const LOG10_E_LOW: f64 = 1.098_319_650_216_765e-17;

/// A double-double: the sum of a rounded number and what rounding it lost. Its arithmetic needs FMA.
#[derive(Clone, Copy)]
struct Extended {
    high: f64,
    low: f64,
}

impl Extended {
    /// The first is the larger, or 0.
    #[inline(always)]
    fn sum(large: f64, small: f64) -> Self {
        let high = large + small;
        Self { high, low: (large - high) + small }
    }

    #[inline(always)]
    fn times(self, factor: f64) -> Self {
        let high = self.high * factor;
        Self { high, low: self.low.mul_add(factor, self.high.mul_add(factor, -high)) }
    }
}

impl Maths {
    /// For a positive finite `x`, to some 59 bits.
    #[inline(always)]
    fn extended_ln(self, x: f64) -> Extended {
        let (exponent, fraction) = split_exponent(x);
        // ln(1 + f) = 2 atanh(s) with s = f / (2 + f).
        let divisor = Extended::sum(2.0, fraction);
        let inverse = 1.0 / divisor.high;
        let s = fraction * inverse;
        let s_low = (-s).mul_add(divisor.low, (-s).mul_add(divisor.high, fraction)) * inverse;
        let square = s * s;
        let tail = (s * square).mul_add(self.polynomial(square, &INVERSE_ODDS[..11]), s_low.mul_add(square, s_low));
        let (ln_2_high, ln_2_low) = ln_2_parts::<f64>();
        let leading = Extended::sum(exponent * ln_2_high, 2.0 * s);
        Extended::sum(leading.high, tail.mul_add(2.0, exponent.mul_add(ln_2_low, leading.low)))
    }

    /// For a result that is a normal number.
    #[inline(always)]
    fn extended_exp(self, x: Extended) -> f64 {
        let whole = x.high.mul_add(LOG2_E, rounder()) - rounder::<f64>();
        let (ln_2_high, ln_2_low) = ln_2_parts::<f64>();
        let rest = Extended::sum(whole.mul_add(-ln_2_high, x.high), whole.mul_add(-ln_2_low, x.low));
        let leading = Extended::sum(1.0, rest.high);
        let small = rest.low.mul_add(leading.high, leading.low);
        let tail = (rest.high * rest.high).mul_add(self.polynomial(rest.high, &EXP_SERIES), small);
        times_power_of_two(leading.high + tail, whole)
    }

    /// The power of a positive finite base.
    #[inline(always)]
    pub(super) fn usual_positive_pow<T: Float>(self, base: T, exponent: T) -> T {
        if T::DTYPE == DType::F32 {
            return number(self.exp(exponent.as_f64() * self.ln(base.as_f64())));
        }
        if !self.has_fma {
            return T::nan();
        }
        let logarithm = self.extended_ln(base.as_f64()).times(exponent.as_f64());
        // A large exponent magnifies the error of the logarithm.
        let is_accurate = logarithm.high.abs() < 700.0 && exponent.as_f64().abs() < 200.0;
        let power = self.extended_exp(Extended { high: clamp(logarithm.high, -700.0, 700.0), ..logarithm });
        if is_accurate { number(power) } else { T::nan() }
    }

    #[inline(always)]
    pub(crate) fn usual_pow<T: Float>(self, base: T, exponent: T) -> T {
        let half = exponent * number(0.5);
        let is_whole = exponent.floor() == exponent;
        let is_odd = is_whole & (half.floor() != half);
        let of_zero = if exponent > T::ZERO { T::ZERO } else { T::nan() };
        let magnitude = if base == T::ZERO { of_zero } else { self.usual_positive_pow(abs(base), exponent) };
        let is_defined = (is_whole | (base >= T::ZERO)) & (abs(base) < T::HIGHEST) & (abs(exponent) < T::HIGHEST);
        let power = if is_odd { magnitude.copysign(base) } else { magnitude };
        if is_defined { power } else { T::nan() }
    }

    #[inline(always)]
    pub(crate) fn usual_log10<T: Float>(self, x: T) -> T {
        if T::DTYPE == DType::F32 {
            return number(self.ln(x.as_f64()) * LOG10_E);
        }
        if !self.has_fma {
            return T::nan();
        }
        let natural = self.extended_ln(x.as_f64());
        let decimal = natural.times(LOG10_E);
        logarithm_or_limit(x, number(decimal.high + natural.high.mul_add(LOG10_E_LOW, decimal.low)))
    }

    #[inline(always)]
    pub(crate) fn cbrt<T: Float>(self, x: T) -> T {
        let size = abs(x);
        let guess = self.exp(self.ln(size) * number(1.0 / 3.0));
        // One step of Newton's method.
        let root = self.mul_add(size / (guess * guess) - guess, number(1.0 / 3.0), guess);
        if size == T::ZERO || size == T::HIGHEST { x } else { root.copysign(x) }
    }

    /// NaN where a square overflows, or loses digits.
    #[inline(always)]
    pub(crate) fn usual_hypot<T: Float>(self, a: T, b: T) -> T {
        let sum = self.mul_add(a, a, b * b);
        let is_zero = (a == T::ZERO) & (b == T::ZERO);
        let is_accurate = (sum > T::min_positive_value() / T::epsilon()) & (sum < T::HIGHEST);
        if is_accurate | is_zero { sum.sqrt() } else { T::nan() }
    }

    /// The remainder with the divisor's sign. NaN where the quotient is too large to be exact.
    #[inline(always)]
    pub(crate) fn usual_modulo<T: Float>(self, a: T, b: T) -> T {
        if !self.has_fma {
            return T::nan();
        }
        let (dividend, divisor) = (abs(a), abs(b));
        let quotient = (dividend / divisor).floor();
        // Rounding may have taken the quotient up to the next integer.
        let rest = (-quotient).mul_add(divisor, dividend);
        let rest = if rest < T::ZERO { rest + divisor } else { rest }.copysign(a);
        let remainder = if rest != T::ZERO && (rest < T::ZERO) != (b < T::ZERO) { rest + b } else { rest };
        if quotient < T::ONE / T::epsilon() { remainder } else { T::nan() }
    }
}
