//! The innermost kernel: up to six rows of one panel, held in registers.

use mxide_tensor::Float;

use crate::vector::{Vector, prefetch};

pub const ROWS: usize = 6;
const UNROLLED: usize = 4;

pub struct Tile<'a, T> {
    pub left: [*const T; ROWS],
    /// Where each run of `run_len` elements, `step` apart, starts in a row of `left`.
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
    pub right: *const T,
    /// The part of the right factor that is needed next, and the bytes of it to fetch for each row read now.
    pub upcoming: *const u8,
    pub upcoming_step: usize,
    pub output: *mut T,
    /// Where each row starts in `output` and in `residual`.
    pub offsets: [usize; ROWS],
    /// The columns that the last vector of a row holds.
    pub last_lanes: usize,
    pub accumulate: bool,
    pub bias: Option<*const T>,
    pub residual: Option<*const T>,
    pub clamp: Option<(T, T)>,
}

impl<T: Float> Tile<'_, T> {
    /// # Safety
    /// The pointers are valid for `rows` rows of `vectors` vectors.
    #[inline(always)]
    pub unsafe fn run<V: Vector<T>>(&self, rows: usize, vectors: usize) {
        // SAFETY: the caller's.
        unsafe {
            match vectors {
                1 => self.with_columns::<V, 1>(rows),
                3 if const { V::PER_ROW > 2 } => self.with_columns::<V, 3>(rows),
                4 if const { V::PER_ROW > 2 } => self.with_columns::<V, 4>(rows),
                _ => self.with_columns::<V, 2>(rows),
            }
        }
    }

    #[inline(always)]
    unsafe fn with_columns<V: Vector<T>, const C: usize>(&self, rows: usize) {
        // SAFETY: the caller's.
        unsafe {
            match rows {
                6 => self.with_size::<V, 6, C>(),
                5 => self.with_size::<V, 5, C>(),
                4 => self.with_size::<V, 4, C>(),
                3 => self.with_size::<V, 3, C>(),
                2 => self.with_size::<V, 2, C>(),
                _ => self.with_size::<V, 1, C>(),
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn with_size<V: Vector<T>, const R: usize, const C: usize>(&self) {
        let lanes = |column: usize| if column == C - 1 { self.last_lanes } else { V::LANES };
        let mut sums = [[V::splat(T::ZERO); C]; R];
        for row in 0..R {
            for column in (0..C * V::LANES).step_by(64 / size_of::<T>()) {
                prefetch(self.output.wrapping_add(self.offsets[row] + column));
                if let Some(residual) = self.residual {
                    prefetch(residual.wrapping_add(self.offsets[row] + column));
                }
            }
        }
        // SAFETY: the caller's.
        unsafe {
            let (mut right, mut upcoming) = (self.right, self.upcoming);
            let upcoming_end = upcoming.wrapping_add(self.runs.len() * self.run_len * self.upcoming_step);
            for &run in self.runs {
                let (mut at, mut remaining) = (run, self.run_len);
                // A step of a narrow tile is too short for a prefetch of its own: asking again and again for one line
                // nearly halves the speed of AMD's first Zen.
                if const { V::PER_ROW == 2 } && self.step == 1 {
                    while remaining >= UNROLLED {
                        if upcoming < upcoming_end {
                            prefetch(upcoming);
                            upcoming = upcoming.wrapping_add(64);
                        }
                        for step in 0..UNROLLED {
                            add_products(&mut sums, &self.left, at + step, &mut right);
                        }
                        (at, remaining) = (at + UNROLLED, remaining - UNROLLED);
                    }
                }
                for _ in 0..remaining {
                    if const { V::PER_ROW > 2 } {
                        prefetch(upcoming);
                        upcoming = upcoming.wrapping_add(self.upcoming_step);
                    }
                    add_products(&mut sums, &self.left, at, &mut right);
                    at += self.step;
                }
            }
            let terms = [
                (self.accumulate.then_some(self.output.cast_const()), self.offsets),
                (self.bias, [0; ROWS]),
                (self.residual, self.offsets),
            ];
            for (term, offsets) in &terms {
                let Some(term) = term else { continue };
                for row in 0..R {
                    for column in 0..C {
                        let term = V::load_first(term.add(offsets[row] + column * V::LANES), lanes(column));
                        sums[row][column] = sums[row][column].add(term);
                    }
                }
            }
            if let Some((low, high)) = self.clamp {
                for row in 0..R {
                    for column in 0..C {
                        sums[row][column] = sums[row][column].clamp(V::splat(low), V::splat(high));
                    }
                }
            }
            for row in 0..R {
                for column in 0..C {
                    sums[row][column]
                        .store_first(self.output.add(self.offsets[row] + column * V::LANES), lanes(column));
                }
            }
        }
    }
}

/// Adds the products of one element of each row with the next row of the right factor, and moves past that.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
unsafe fn add_products<T: Float, V: Vector<T>, const R: usize, const C: usize>(
    sums: &mut [[V; C]; R],
    left: &[*const T; ROWS],
    at: usize,
    right: &mut *const T,
) {
    let mut factors = [V::splat(T::ZERO); C];
    // SAFETY: the caller's.
    unsafe {
        for column in 0..C {
            factors[column] = V::load(right.add(column * V::LANES));
        }
        for row in 0..R {
            let factor = V::splat(*left[row].add(at));
            for column in 0..C {
                sums[row][column] = factor.mul_add(factors[column], sums[row][column]);
            }
        }
        *right = right.add(C * V::LANES);
    }
}
