//! Winograd's F(4, 3) and F(2, 5) along one axis: polynomials are evaluated at 0, ±A, ±B and infinity, and interpolated back.
//!
//! These points lose less precision than the usual ±1 and ±2, whose powers are further apart.

use mxide_tensor::Float;

use crate::vector::Vector;

const A: f64 = std::f64::consts::FRAC_1_SQRT_2;
const B: f64 = std::f64::consts::SQRT_2;
const AA: f64 = 0.5;
const BB: f64 = 2.0;
/// The reciprocals of Lagrange's denominators at ±A and at ±B. At 0 it is 1.
const AT_A: f64 = 1.0 / (2.0 * AA * (AA - BB));
const AT_B: f64 = 1.0 / (2.0 * BB * (BB - AA));

/// `x * factor + y`.
#[inline(always)]
fn plus<T: Float, V: Vector<T>>(x: V, factor: f64, y: V) -> V {
    x.mul_add(V::splat(T::of_f64(factor)), y)
}

#[inline(always)]
fn times<T: Float, V: Vector<T>>(x: V, factor: f64) -> V {
    x.mul(V::splat(T::of_f64(factor)))
}

#[inline(always)]
pub fn of_inputs<T: Float, V: Vector<T>>(d: [V; 6]) -> [V; 6] {
    let (even_a, odd_a) = (plus(d[2], -BB, d[4]), plus(d[1], -BB, d[3]));
    let (even_b, odd_b) = (plus(d[2], -AA, d[4]), plus(d[1], -AA, d[3]));
    [
        plus(d[2], -(AA + BB), d[0].add(d[4])),
        plus(odd_a, A, even_a),
        plus(odd_a, -A, even_a),
        plus(odd_b, B, even_b),
        plus(odd_b, -B, even_b),
        plus(d[3], -(AA + BB), d[1].add(d[5])),
    ]
}

/// The sum of every other coefficient from `first` on, times the powers of `square`.
#[inline(always)]
fn horner<T: Float, V: Vector<T>, const N: usize>(coefficients: [V; N], first: usize, square: f64) -> V {
    let later_terms = (N - 1 - first) / 2;
    let mut sum = coefficients[first + 2 * later_terms];
    for term in (0..later_terms).rev() {
        sum = plus(sum, square, coefficients[first + 2 * term]);
    }
    sum
}

/// A polynomial's values at the six points, with one factor for those at ±A and one for those at ±B.
#[inline(always)]
fn evaluate<T: Float, V: Vector<T>, const N: usize>(coefficients: [V; N], [at_a, at_b]: [f64; 2]) -> [V; 6] {
    let (even_a, odd_a) = (times(horner(coefficients, 0, AA), at_a), horner(coefficients, 1, AA));
    let (even_b, odd_b) = (times(horner(coefficients, 0, BB), at_b), horner(coefficients, 1, BB));
    [
        coefficients[0],
        plus(odd_a, A * at_a, even_a),
        plus(odd_a, -A * at_a, even_a),
        plus(odd_b, B * at_b, even_b),
        plus(odd_b, -B * at_b, even_b),
        coefficients[N - 1],
    ]
}

/// The transpose of [`evaluate`].
#[inline(always)]
fn power_sums<T: Float, V: Vector<T>, const N: usize>(m: [V; 6], [at_a, at_b]: [f64; 2]) -> [V; N] {
    const POWERS: [[f64; 2]; 5] = [[1.0, 1.0], [A, B], [AA, BB], [A * AA, B * BB], [AA * AA, BB * BB]];
    let by_parity = [[m[1].add(m[2]), m[3].add(m[4])], [m[1].sub(m[2]), m[3].sub(m[4])]];
    let mut sums = [m[0]; N];
    for power in 0..N {
        let ([of_a, of_b], [power_of_a, power_of_b]) = (by_parity[power % 2], POWERS[power]);
        let rest = match power {
            0 => plus(of_b, power_of_b * at_b, m[0]),
            _ if power == N - 1 => plus(of_b, power_of_b * at_b, m[5]),
            _ => times(of_b, power_of_b * at_b),
        };
        sums[power] = plus(of_a, power_of_a * at_a, rest);
    }
    sums
}

/// The points of a line of taps that are `stride` apart.
///
/// # Safety
/// A vector is readable at each tap.
#[inline(always)]
pub unsafe fn of_taps<T: Float, V: Vector<T>, const TAPS: usize>(taps: *const T, stride: usize) -> [V; 6] {
    let mut line = [V::splat(T::ZERO); TAPS];
    for tap in 0..TAPS {
        // SAFETY: this is one of the taps.
        line[tap] = unsafe { V::load(taps.add(tap * stride)) };
    }
    evaluate(line, [1.0; 2])
}

/// One row of the points of a filter whose `SIDE × SIDE` taps are `stride` apart.
///
/// # Safety
/// A vector is readable at each tap.
#[inline(always)]
pub unsafe fn row_of_filter<T: Float, V: Vector<T>, const SIDE: usize, const ROW: usize>(
    taps: *const T,
    stride: usize,
) -> [V; 6] {
    let mut line = [V::splat(T::ZERO); SIDE];
    for x in 0..SIDE {
        // SAFETY: this is one column of the taps.
        line[x] = unsafe { of_taps::<T, V, SIDE>(taps.add(x * stride), SIDE * stride) }[ROW];
    }
    evaluate(line, [1.0; 2])
}

#[inline(always)]
pub fn to_outputs<T: Float, V: Vector<T>, const N: usize>(products: [V; 6]) -> [V; N] {
    power_sums(products, [AT_A, AT_B])
}

/// The transpose of [`to_outputs`], for a gradient.
#[inline(always)]
pub fn of_outputs<T: Float, V: Vector<T>, const N: usize>(gradients: [V; N]) -> [V; 6] {
    evaluate(gradients, [AT_A, AT_B])
}

/// The transpose of [`of_taps`], for a gradient.
#[inline(always)]
pub fn to_taps<T: Float, V: Vector<T>, const SIDE: usize>(products: [V; 6]) -> [V; SIDE] {
    power_sums(products, [1.0; 2])
}

/// Applies one of these along both axes of a square: `both_axes!(FROM => TO, transform, |y, x| load, |y, x, value| store)`.
///
/// It is a macro since a closure that is not inlined would lose the vector instructions.
macro_rules! both_axes {
    ($from:tt => $to:tt, $transform:path, |$y:ident, $x:ident| $load:expr,
     |$row:ident, $column:ident, $value:ident| $store:expr) => {{
        let mut columns = [[V::splat(T::ZERO); $to]; $from];
        for $x in 0..$from {
            let mut line = [V::splat(T::ZERO); $from];
            for $y in 0..$from {
                line[$y] = $load;
            }
            columns[$x] = $transform(line);
        }
        for $row in 0..$to {
            let mut line = [V::splat(T::ZERO); $from];
            for x in 0..$from {
                line[x] = columns[x][$row];
            }
            let line: [V; $to] = $transform(line);
            for $column in 0..$to {
                let $value = line[$column];
                $store;
            }
        }
    }};
}

pub(super) use both_axes;
