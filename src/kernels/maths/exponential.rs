//! Exponentials, logarithms, and the hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use mxide_tensor::{DType, Float};

use super::{INVERSE_ODDS, Maths, abs, by_type, clamp, inverse_factorials, number};

/// The series of `(eʳ - 1 - r) / r²`.
pub(super) const EXP_SERIES: [f64; 12] = inverse_factorials(2, 1);

/// Of `eʳ` within ±(ln 2) / 2, fitted to a relative error of 2e-9.
const EXP_SINGLE: [f64; 7] = [1.0, 1.0, 0.499_999_94, 0.166_664_302, 0.041_668_009, 0.008_374_235_6, 0.001_384_355_9];
const EXP_DOUBLE: [f64; 14] = inverse_factorials(0, 1);

/// ln 2 in two parts. The first is short, so that its multiples by exponents are exact.
#[inline(always)]
pub(super) fn ln_2_parts<T: Float>() -> (T, T) {
    let (high, low) =
        by_type::<T, _>((355.0 / 512.0, -2.121_944_4e-4), (0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10));
    (number(high), number(low))
}

/// Adding this to a small number leaves the nearest integer in the low bits of the sum.
#[inline(always)]
pub(super) fn rounder<T: Float>() -> T {
    number(by_type::<T, _>((3u64 << 22) as f64, (3u64 << 51) as f64))
}

/// What rounds a number, as the [`rounder`] does, to the bits of an exponent.
#[inline(always)]
fn exponent_rounder<T: Float>() -> T {
    rounder::<T>() + number(by_type::<T, _>(127.0, 1023.0))
}

/// `2ⁿ`, from `n` plus the [`exponent_rounder`].
#[inline(always)]
fn low_bits_as_exponent<T: Float>(biased: T) -> T {
    if T::DTYPE == DType::F32 {
        number(f32::from_bits(biased.cast::<f32>().to_bits() << 23).into())
    } else {
        number(f64::from_bits(biased.as_f64().to_bits() << 52))
    }
}

/// For a whole exponent of the normal numbers.
#[inline(always)]
fn power_of_two<T: Float>(exponent: T) -> T {
    low_bits_as_exponent(exponent + exponent_rounder())
}

/// `x` as `n ln 2 + r`.
struct Reduced<T> {
    whole: T,
    /// `2ⁿ` times a chosen power of two, if that is a normal number.
    power: T,
    rest: T,
}

/// `x * 2ⁿ`. Two factors reach the subnormal numbers and infinity, which one could not.
#[inline(always)]
pub(super) fn times_power_of_two<T: Float>(x: T, exponent: T) -> T {
    let half = (exponent * number(0.5) + rounder()) - rounder();
    x * power_of_two(half) * power_of_two(exponent - half)
}

/// `n` and `f` such that `x = 2ⁿ (1 + f)`, with `1 + f` between √½ and √2, for a positive finite `x`.
#[inline(always)]
pub(super) fn split_exponent<T: Float>(x: T) -> (T, T) {
    let is_subnormal = x < T::min_positive_value();
    let normal = if is_subnormal { x * number((1u64 << 54) as f64) } else { x };
    let (exponent, mantissa): (T, T) = if T::DTYPE == DType::F32 {
        let bits = normal.cast::<f32>().to_bits();
        let exponent = bits.wrapping_sub((FRAC_1_SQRT_2 as f32).to_bits()).cast_signed() >> 23;
        let mantissa = f32::from_bits(bits.wrapping_sub(exponent.cast_unsigned() << 23));
        (number((exponent as f32).into()), number(mantissa.into()))
    } else {
        // AVX2 cannot convert 64-bit integers, so the biased exponent becomes the low bits of a float.
        let bits = normal.as_f64().to_bits();
        let biased = bits.wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52;
        let exponent = f64::from_bits(rounder::<f64>().to_bits() | biased) - (rounder::<f64>() + 1023.0);
        let mantissa = f64::from_bits(bits.wrapping_sub(biased << 52).wrapping_add(1f64.to_bits()));
        (number(exponent), number(mantissa))
    };
    (if is_subnormal { exponent - number(54.0) } else { exponent }, mantissa - T::ONE)
}

/// A logarithm of any base, given its value for a positive finite `x`.
#[inline(always)]
pub(super) fn logarithm_or_limit<T: Float>(x: T, finite: T) -> T {
    let at_most_zero = if x == T::ZERO { T::LOWEST } else { T::nan() };
    let positive = if x == T::HIGHEST { x } else { finite };
    if x > T::ZERO { positive } else { at_most_zero }
}

impl Maths {
    /// `eʳ - 1`, for an `r` within ±(ln 2) / 2.
    #[inline(always)]
    fn small_exp_m1<T: Float>(self, r: T) -> T {
        self.mul_add(r * r, self.polynomial(r, &EXP_SERIES[..by_type::<T, _>(6, 12)]), r)
    }

    #[inline(always)]
    fn small_exp<T: Float>(self, r: T) -> T {
        self.polynomial(r, by_type::<T, &[f64]>(&EXP_SINGLE, &EXP_DOUBLE))
    }

    /// `shift` is added to the exponent of the power.
    #[inline(always)]
    fn reduce<T: Float>(self, x: T, shift: f64) -> Reduced<T> {
        let rounder = exponent_rounder::<T>() + number(shift);
        let biased = self.mul_add(x, number(LOG2_E), rounder);
        let whole = biased - rounder;
        let (high, low) = ln_2_parts::<T>();
        let rest = self.mul_add(whole, -low, self.mul_add(whole, -high, x));
        Reduced { whole, power: low_bits_as_exponent(biased), rest }
    }

    /// For a result that is a normal number.
    #[inline(always)]
    pub(super) fn bounded_exp<T: Float>(self, x: T) -> T {
        let Reduced { power, rest, .. } = self.reduce(x, 0.0);
        self.small_exp(rest) * power
    }

    /// `eˣ` for `x ≤ 0`, or 0 where that is nearly subnormal.
    #[inline(always)]
    pub(crate) fn flushed_exp(self, x: f32) -> f32 {
        let exp = self.bounded_exp(x);
        if x < -87.0 { 0.0 } else { exp }
    }

    /// `2⁶⁴ eˣ` for `x ≤ 0`, which is a normal number wherever `eˣ` is not 0. Elsewhere it is too small to count.
    #[inline(always)]
    pub(crate) fn raised_exp<T: Float>(self, x: T) -> T {
        let lowest = number(by_type::<T, _>(-120.0, -750.0));
        let Reduced { power, rest, .. } = self.reduce(if x < lowest { lowest } else { x }, 64.0);
        self.small_exp(rest) * power
    }

    #[inline(always)]
    pub fn exp<T: Float>(self, x: T) -> T {
        let x = clamp(x, by_type::<T, _>(-104.0, -746.0), by_type::<T, _>(89.0, 710.0));
        let Reduced { whole, rest, .. } = self.reduce(x, 0.0);
        times_power_of_two(self.small_exp(rest), whole)
    }

    #[inline(always)]
    pub(crate) fn exp2<T: Float>(self, x: T) -> T {
        let x = clamp(x, by_type::<T, _>(-151.0, -1076.0), by_type::<T, _>(129.0, 1025.0));
        let whole = (x + rounder()) - rounder();
        times_power_of_two(T::ONE + self.small_exp_m1((x - whole) * number(LN_2)), whole)
    }

    /// `eˣ - 1`, accurate near 0.
    #[inline(always)]
    pub fn exp_m1<T: Float>(self, x: T) -> T {
        // Half of the power is finite wherever the result is.
        let Reduced { power: half, rest, .. } = self.reduce(clamp(x, -40.0, by_type::<T, _>(89.0, 710.0)), -1.0);
        let result = self.mul_add(half, self.small_exp_m1(rest), half - number(0.5)) * number(2.0);
        if abs(x) < T::epsilon() { x } else { result }
    }

    /// `eˣ - 1`, where `eˣ` is a normal number.
    #[inline(always)]
    fn bounded_exp_m1<T: Float>(self, x: T) -> T {
        let Reduced { power, rest, .. } = self.reduce(x, 0.0);
        self.mul_add(power, self.small_exp_m1(rest), power - T::ONE)
    }

    /// `x` where it is positive, and elsewhere `eˣ - 1` times the slope.
    #[inline(always)]
    pub(crate) fn elu<T: Float>(self, x: T, slope: T) -> T {
        let negative = self.bounded_exp_m1(if x < number(-40.0) { number(-40.0) } else { x }) * slope;
        if x >= T::ZERO { x } else { negative }
    }

    #[inline(always)]
    pub fn sigmoid<T: Float>(self, x: T) -> T {
        // Half of the power is finite wherever the result is not 0.
        let Reduced { power: half, rest, .. } = self.reduce(clamp(-x, -40.0, by_type::<T, _>(89.0, 710.0)), -1.0);
        number::<T>(0.5) / self.mul_add(self.small_exp(rest), half, number(0.5))
    }

    /// `ln(1 + eˣ)`.
    #[inline(always)]
    pub fn softplus<T: Float>(self, x: T) -> T {
        self.max(x, T::ZERO) + self.ln_1p(self.exp(-abs(x)))
    }

    /// `ln(1 + f) - f`, for what [`split_exponent`] gives.
    #[inline(always)]
    fn ln_correction<T: Float>(self, fraction: T, addend: T) -> T {
        // ln(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - sf.
        let s = fraction / (number::<T>(2.0) + fraction);
        let square = s * s;
        let series = (square + square) * self.polynomial(square, &INVERSE_ODDS[..by_type::<T, _>(4, 10)]);
        self.mul_add(s, series - fraction, addend)
    }

    /// The natural logarithm.
    #[inline(always)]
    pub fn ln<T: Float>(self, x: T) -> T {
        let (exponent, fraction) = split_exponent(x);
        let (high, low) = ln_2_parts::<T>();
        logarithm_or_limit(x, self.mul_add(exponent, high, fraction + self.ln_correction(fraction, exponent * low)))
    }

    #[inline(always)]
    pub(crate) fn log2<T: Float>(self, x: T) -> T {
        let (exponent, fraction) = split_exponent(x);
        let of_mantissa = fraction + self.ln_correction(fraction, T::ZERO);
        logarithm_or_limit(x, self.mul_add(of_mantissa, number(LOG2_E), exponent))
    }

    /// `ln(1 + x)`, accurate near 0.
    #[inline(always)]
    pub fn ln_1p<T: Float>(self, x: T) -> T {
        // The quotient corrects for what rounding the sum lost.
        let sum = T::ONE + x;
        let corrected = self.ln(sum) * (x / (sum - T::ONE));
        if sum == T::ONE || x == T::HIGHEST { x } else { corrected }
    }

    #[inline(always)]
    pub fn tanh<T: Float>(self, x: T) -> T {
        let doubled = abs(x + x);
        let exp_m1 = self.bounded_exp_m1(if doubled > number(40.0) { number(40.0) } else { doubled });
        (exp_m1 / (exp_m1 + number(2.0))).copysign(x)
    }

    /// NaN where `eˣ` overflows.
    #[inline(always)]
    pub(crate) fn usual_sinh<T: Float>(self, x: T) -> T {
        let exp_m1 = self.exp_m1(abs(x));
        ((exp_m1 + exp_m1 / (exp_m1 + T::ONE)) * number(0.5)).copysign(x)
    }

    /// NaN where `eˣ` overflows.
    #[inline(always)]
    pub(crate) fn usual_cosh<T: Float>(self, x: T) -> T {
        let exp = self.exp(abs(x));
        if exp == T::HIGHEST { T::nan() } else { (exp + T::ONE / exp) * number(0.5) }
    }

    /// NaN where `x²` overflows.
    #[inline(always)]
    pub(crate) fn usual_asinh<T: Float>(self, x: T) -> T {
        let square = x * x;
        self.ln_1p(abs(x) + square / (T::ONE + (T::ONE + square).sqrt())).copysign(x)
    }

    /// NaN where `x²` overflows.
    #[inline(always)]
    pub(crate) fn usual_acosh<T: Float>(self, x: T) -> T {
        let excess = x - T::ONE;
        let root = (excess * (x + T::ONE)).sqrt();
        if excess >= T::ZERO && root < T::HIGHEST { self.ln_1p(excess + root) } else { T::nan() }
    }

    #[inline(always)]
    pub(crate) fn atanh<T: Float>(self, x: T) -> T {
        let size = abs(x);
        let result = (self.ln_1p((size + size) / (T::ONE - size)) * number(0.5)).copysign(x);
        if size > T::ONE { T::nan() } else { result }
    }
}
