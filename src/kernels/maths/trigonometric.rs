//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

use mxide_tensor::Float;

use super::exponential::rounder;
use super::{INVERSE_ODDS, Maths, abs, by_type, inverse_factorials, number};

/// The series of `(r - sin r) / r³` and of `(1 - cos r) / r²`, in -r².
const SINE_SERIES: [f64; 8] = inverse_factorials(3, 2);
const COSINE_SERIES: [f64; 8] = inverse_factorials(2, 2);

/// π / 2 as the sum of three f32, and of three f64.
const QUARTER_TURN: [[f64; 3]; 2] = [
    [FRAC_PI_2 as f32 as f64, -4.371_138_828_673_793e-8, -1.715_124_510_005_882e-15],
    [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
];

/// Those three parts reduce angles up to this to their last digit.
const LARGEST_ANGLE: f64 = 1e5;

#[inline(always)]
pub(super) fn is_odd<T: Float>(whole: T) -> bool {
    let half = whole * number(0.5);
    half.floor() != half
}

impl Maths {
    /// The sine and the cosine of some whole quarter turns plus an angle within ±π / 4.
    #[inline(always)]
    pub(super) fn sin_cos_of_parts<T: Float>(self, quarters: T, angle: T) -> (T, T) {
        let square = -angle * angle;
        let sine_series = self.polynomial(square, &SINE_SERIES[..by_type::<T, _>(4, 8)]);
        let sine = self.mul_add(angle * square, sine_series, angle);
        let cosine = self.mul_add(square, self.polynomial(square, &COSINE_SERIES[..by_type::<T, _>(5, 8)]), T::ONE);
        let (sine, cosine) = if is_odd(quarters) { (cosine, -sine) } else { (sine, cosine) };
        if is_odd((quarters * number(0.5)).floor()) { (-sine, -cosine) } else { (sine, cosine) }
    }

    #[inline(always)]
    pub(crate) fn usual_sin_cos<T: Float>(self, x: T) -> (T, T) {
        if !self.has_fma {
            return (T::nan(), T::nan());
        }
        let quarters = x.mul_add(number(FRAC_2_PI), rounder()) - rounder();
        let [first, second, third] = by_type::<T, _>(QUARTER_TURN[0], QUARTER_TURN[1]);
        let angle = quarters.mul_add(number(-first), x);
        let angle = quarters.mul_add(number(-third), quarters.mul_add(number(-second), angle));
        let angle = if abs(x) < number(LARGEST_ANGLE) { angle } else { T::nan() };
        let (sine, cosine) = self.sin_cos_of_parts(quarters, angle);
        (if x == T::ZERO { x } else { sine }, cosine)
    }

    #[inline(always)]
    pub(crate) fn usual_tan<T: Float>(self, x: T) -> T {
        let (sine, cosine) = self.usual_sin_cos(x);
        sine / cosine
    }

    /// The angle of the point `(x, y)`. NaN at the origin, and near the ends of the range.
    #[inline(always)]
    pub(crate) fn usual_atan2<T: Float>(self, y: T, x: T) -> T {
        // The angle is mirrored into the first octant, whose upper half is turned back by an eighth of a turn.
        let is_steep = abs(y) > abs(x);
        let (rise, run) = if is_steep { (abs(x), abs(y)) } else { (abs(y), abs(x)) };
        let is_turned = rise > run * number(SQRT_2 - 1.0);
        let (rise, run) = if is_turned { (rise - run, rise + run) } else { (rise, run) };
        let tangent = if is_turned & (run == T::HIGHEST) { T::nan() } else { rise / run };
        let square = -tangent * tangent;
        let series = self.polynomial(square, &INVERSE_ODDS[..by_type::<T, _>(8, 20)]);
        let angle = self.mul_add(tangent * square, series, tangent);
        let angle = if is_turned { angle + number(FRAC_PI_4) } else { angle };
        let angle = if is_steep { number::<T>(FRAC_PI_2) - angle } else { angle };
        let angle = if x < T::ZERO { number::<T>(PI) - angle } else { angle };
        angle.copysign(y)
    }

    #[inline(always)]
    pub(crate) fn asin<T: Float>(self, x: T) -> T {
        self.usual_atan2(x, other_side(x))
    }

    #[inline(always)]
    pub(crate) fn acos<T: Float>(self, x: T) -> T {
        self.usual_atan2(other_side(x), x)
    }
}

/// `√(1 - x²)`, accurate near ±1.
#[inline(always)]
fn other_side<T: Float>(x: T) -> T {
    ((T::ONE - x) * (T::ONE + x)).sqrt()
}
