//! Winograd's F(4, 3) along one axis: polynomials are evaluated at 0, ±A, ±B and infinity, and interpolated back.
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

#[inline(always)]
fn of_taps<T: Float, V: Vector<T>>(g: [V; 3]) -> [V; 6] {
    let (even_a, even_b) = (plus(g[2], AA, g[0]), plus(g[2], BB, g[0]));
    [g[0], plus(g[1], A, even_a), plus(g[1], -A, even_a), plus(g[1], B, even_b), plus(g[1], -B, even_b), g[2]]
}

/// One row of the points of a filter whose nine taps are `stride` apart.
///
/// # Safety
/// A vector is readable at each tap.
#[inline(always)]
pub unsafe fn row_of_filter<T: Float, V: Vector<T>, const ROW: usize>(taps: *const T, stride: usize) -> [V; 6] {
    let mut line = [V::splat(T::ZERO); 3];
    for x in 0..3 {
        // SAFETY: these are three of the nine taps.
        let column = unsafe {
            [V::load(taps.add(x * stride)), V::load(taps.add((3 + x) * stride)), V::load(taps.add((6 + x) * stride))]
        };
        line[x] = of_taps(column)[ROW];
    }
    of_taps(line)
}

#[inline(always)]
pub fn to_outputs<T: Float, V: Vector<T>>(m: [V; 6]) -> [V; 4] {
    let (even_a, odd_a, even_b, odd_b) = (m[1].add(m[2]), m[1].sub(m[2]), m[3].add(m[4]), m[3].sub(m[4]));
    [
        plus(even_a, AT_A, plus(even_b, AT_B, m[0])),
        plus(odd_a, A * AT_A, times(odd_b, B * AT_B)),
        plus(even_a, AA * AT_A, times(even_b, BB * AT_B)),
        plus(odd_a, A * AA * AT_A, plus(odd_b, B * BB * AT_B, m[5])),
    ]
}

/// The transpose of [`to_outputs`], for a gradient.
#[inline(always)]
pub fn of_outputs<T: Float, V: Vector<T>>(y: [V; 4]) -> [V; 6] {
    let (even_a, odd_a) = (times(plus(y[2], AA, y[0]), AT_A), plus(y[3], AA, y[1]));
    let (even_b, odd_b) = (times(plus(y[2], BB, y[0]), AT_B), plus(y[3], BB, y[1]));
    [
        y[0],
        plus(odd_a, A * AT_A, even_a),
        plus(odd_a, -A * AT_A, even_a),
        plus(odd_b, B * AT_B, even_b),
        plus(odd_b, -B * AT_B, even_b),
        y[3],
    ]
}

/// The transpose of [`of_taps`], for a gradient.
#[inline(always)]
pub fn to_taps<T: Float, V: Vector<T>>(m: [V; 6]) -> [V; 3] {
    let (even_a, even_b) = (m[1].add(m[2]), m[3].add(m[4]));
    [
        m[0].add(even_a).add(even_b),
        plus(m[1].sub(m[2]), A, times(m[3].sub(m[4]), B)),
        plus(even_a, AA, plus(even_b, BB, m[5])),
    ]
}

/// Applies one of these along both axes of a square: `both_axes!(FROM => TO, transform, |y, x| load, |y, x, value| store)`.
///
/// It is a macro since a closure that is not inlined would lose the vector instructions.
macro_rules! both_axes {
    ($from:literal => $to:literal, $transform:path, |$y:ident, $x:ident| $load:expr,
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
            let line = $transform(line);
            for $column in 0..$to {
                let $value = line[$column];
                $store;
            }
        }
    }};
}

pub(super) use both_axes;
