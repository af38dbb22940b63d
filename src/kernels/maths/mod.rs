//! Arithmetic without branches or calls, so that the loops around it vectorise, in f32 and in f64.
//!
//! A function whose name starts with `usual_` gives NaN for the rare arguments that it cannot do accurately, such as a
//! huge angle. Its caller computes the NaNs again, one at a time, with the system's library.

mod exponential;
mod polygamma;
mod power;
mod special;
#[cfg(test)]
mod tests;
mod trigonometric;

use mxide_tensor::{DType, Float, Number};
pub(crate) use polygamma::polygamma;

/// Enough independent partial results to fill two of the widest vectors.
const LANES: usize = 32;
/// As many for what those leave over.
const FEW_LANES: usize = 8;

/// What [`vectorized!`](crate::vectorized) hands to its body.
#[derive(Clone, Copy)]
pub struct Maths {
    /// Without the instruction, `mul_add` is a slow library call.
    has_fma: bool,
}

/// The first for f32, and the second for f64.
#[inline(always)]
fn by_type<T: Float, U>(single: U, double: U) -> U {
    if T::DTYPE == DType::F32 { single } else { double }
}

#[inline(always)]
fn number<T: Float>(value: f64) -> T {
    T::of_f64(value)
}

#[inline(always)]
fn abs<T: Float>(x: T) -> T {
    num_traits::Float::abs(x)
}

/// Keeps NaN.
#[inline(always)]
fn clamp<T: Float>(x: T, low: f64, high: f64) -> T {
    let raised = if x < number(low) { number(low) } else { x };
    if raised > number(high) { number(high) } else { raised }
}

/// `1 / (first + step * k)!` for each `k`.
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let mut terms = [1.0; N];
    let mut factorial = 1.0;
    let mut n = 1;
    while n <= first + step * (N - 1) {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(step) {
            terms[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    terms
}

/// 1/3, 1/5, 1/7 and so on: the series of `atanh(s) / s - 1` in s², and of the arctangent in -s².
const INVERSE_ODDS: [f64; 20] = {
    let mut terms = [0.0; 20];
    let mut k = 0;
    while k < terms.len() {
        terms[k] = 1.0 / (2 * k + 3) as f64;
        k += 1;
    }
    terms
};

impl Maths {
    #[inline(always)]
    pub(crate) const fn new(has_fma: bool) -> Self {
        Self { has_fma }
    }

    /// `a * b + c`.
    #[inline(always)]
    pub fn mul_add<T: Float>(self, a: T, b: T, c: T) -> T {
        if self.has_fma { a.mul_add(b, c) } else { a * b + c }
    }

    /// The coefficients start with the constant one.
    #[inline(always)]
    fn polynomial<T: Float>(self, x: T, coefficients: &[f64]) -> T {
        let mut sum = number(coefficients[coefficients.len() - 1]);
        for power in (0..coefficients.len() - 1).rev() {
            sum = self.mul_add(sum, x, number(coefficients[power]));
        }
        sum
    }

    /// The nearest integer, with halves to the even one.
    #[inline(always)]
    pub(crate) fn round_even<T: Float>(self, x: T) -> T {
        if T::DTYPE == DType::F32 {
            number(x.cast::<f32>().round_ties_even().into())
        } else {
            number(x.as_f64().round_ties_even())
        }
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
        let ((a_short, a_rest), (b_short, b_rest)) = (a_rest.as_chunks::<FEW_LANES>(), b_rest.as_chunks::<FEW_LANES>());
        let mut total = identity;
        if !a.is_empty() || !a_short.is_empty() {
            let mut few = [identity; FEW_LANES];
            if !a.is_empty() {
                let mut lanes = [identity; LANES];
                for (a, b) in a.iter().zip(b) {
                    for lane in 0..LANES {
                        lanes[lane] = combine(lanes[lane], term(a[lane], b[lane]));
                    }
                }
                for width in [16, FEW_LANES] {
                    for lane in 0..width {
                        lanes[lane] = combine(lanes[lane], lanes[lane + width]);
                    }
                }
                few.copy_from_slice(&lanes[..FEW_LANES]);
            }
            for (a, b) in a_short.iter().zip(b_short) {
                for lane in 0..FEW_LANES {
                    few[lane] = combine(few[lane], term(a[lane], b[lane]));
                }
            }
            for width in [4, 2, 1] {
                for lane in 0..width {
                    few[lane] = combine(few[lane], few[lane + width]);
                }
            }
            total = few[0];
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
}
