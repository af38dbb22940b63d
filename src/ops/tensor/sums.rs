//! Adding without losing digits or overflowing.

use mxide_graph::prelude::*;

/// `a + b`, which wraps around for integers.
#[inline(always)]
pub fn wrapping_add<T: Number>(a: T, b: T) -> T {
    if T::DTYPE.is_float() { a + b } else { T::of_i64(a.as_i64().wrapping_add(b.as_i64())) }
}

/// The sum of `term(a[i], b[i])` in f64. It does not depend on the number of threads.
pub fn sum_of_terms<T: Float>(a: &[T], b: &[T], term: impl Fn(f64, f64) -> f64 + Sync) -> f64 {
    const PIECE: usize = 1 << 15;
    let sum = |a: &[T], b: &[T]| {
        vectorized!(T, |maths| maths.fold_pairs((a, b), 0.0, |a, b| term(a.as_f64(), b.as_f64()), |a, b| a + b))
    };
    if a.len() <= PIECE {
        return sum(a, b);
    }
    let mut sums = vec![0.0; a.len().div_ceil(PIECE)];
    let pieces = sums.iter_mut().zip(a.chunks(PIECE).zip(b.chunks(PIECE)));
    parallel::for_each(pieces, |(total, (a, b))| *total = sum(a, b));
    sums.iter().sum()
}
