//! The innermost loops: a few rows of one panel, held in registers.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use super::kernels::{MOST_ROWS, MatMulKernel};
use crate::vector::{opaque_here, prefetch};

const UNROLLED: usize = 4;

pub struct Tile<'a, K: MatMulKernel> {
    /// Rows that the tile lacks repeat an earlier one.
    pub lhs: [*const K::Lhs; MOST_ROWS],
    /// Where each run of `steps` steps, `stride` elements apart, starts in a row of `lhs`.
    pub runs: &'a [usize],
    pub steps: usize,
    pub stride: usize,
    /// The elements that a run's last step shares with the one before, and leaves out.
    pub overlap: usize,
    /// A bit for each of the first runs, which is set if that is left out.
    pub skipped_runs: u64,
    pub rhs: *const K::Rhs,
    /// The part of the right factor that is needed next, and the bytes of it to fetch at each step.
    pub upcoming: *const u8,
    pub upcoming_step: usize,
}

impl<K: MatMulKernel> Tile<'_, K> {
    /// The sums of the first `rows` rows, each of which starts from `start`. Those of the other rows mean nothing.
    ///
    /// # Safety
    /// The processor runs `K`, every step of every row is readable, and `rhs` has `C` registers for each step.
    #[inline(always)]
    pub unsafe fn sums<const C: usize>(&self, rows: usize, start: [K::Acc; C]) -> [[K::Acc; C]; MOST_ROWS] {
        // Each height is one more copy of the loops, which only the main kernel of floats is worth.
        let mut sums = [start; MOST_ROWS];
        // SAFETY: no more rows are computed than `lhs` has.
        unsafe {
            match rows {
                1 if const { K::REGISTERS_PER_VECTOR == 1 } => self.add_products::<1, C>(&mut sums),
                2 if const { K::K_STEP == 1 } => self.add_products::<2, C>(&mut sums),
                3 if const { K::K_STEP == 1 } => self.add_products::<3, C>(&mut sums),
                ..=4 if const { K::REGISTERS_PER_VECTOR == 1 } => self.add_products::<4, C>(&mut sums),
                5 if const { K::K_STEP == 1 } => self.add_products::<5, C>(&mut sums),
                _ if const { K::MR == MOST_ROWS } => self.add_products::<MOST_ROWS, C>(&mut sums),
                _ => unreachable!("a tile has no more rows than its kernel"),
            }
        }
        sums
    }

    /// # Safety
    /// As for [`sums`](Self::sums).
    #[inline(always)]
    unsafe fn add_products<const R: usize, const C: usize>(&self, sums: &mut [[K::Acc; C]; MOST_ROWS]) {
        let is_wide = const { size_of::<K::Acc>() * K::REGISTERS >= 128 };
        let mut rhs = self.rhs;
        let mut upcoming = self.upcoming;
        let upcoming_end = upcoming.wrapping_add(self.runs.len() * self.steps * self.upcoming_step);
        let has_overlap = const { K::STEPS_MAY_OVERLAP } && self.overlap > 0;
        let may_skip = !K::HAS_INTEGER_SUMS && self.skipped_runs != 0;
        for run in self.runs {
            if may_skip && self.skips(run) {
                rhs = rhs.wrapping_add(self.steps * C * K::LAYOUT.lanes * K::K_STEP);
                continue;
            }
            let mut at = *run;
            let mut remaining = self.steps - usize::from(has_overlap);
            // A step of a narrow tile is too short for a prefetch of its own: asking again and again for one line nearly
            // halves the speed of AMD's first Zen.
            if !is_wide && self.stride == K::K_STEP {
                while remaining >= UNROLLED {
                    if upcoming < upcoming_end {
                        prefetch(upcoming);
                        upcoming = upcoming.wrapping_add(64);
                    }
                    for step in 0..UNROLLED {
                        // SAFETY: this is one of the run's steps.
                        unsafe { self.step::<R, C, false>(sums, at + step * K::K_STEP, &mut rhs) };
                    }
                    at += UNROLLED * K::K_STEP;
                    remaining -= UNROLLED;
                }
            }
            for _ in 0..remaining {
                if is_wide {
                    prefetch(upcoming);
                    upcoming = upcoming.wrapping_add(self.upcoming_step);
                }
                // SAFETY: this is one of the run's steps.
                unsafe { self.step::<R, C, false>(sums, at, &mut rhs) };
                // The compiler would otherwise advance a pointer for each row, in place of one index.
                at = opaque_here(at + self.stride);
            }
            if has_overlap {
                // SAFETY: this step ends with the run, which is at least one step long.
                unsafe { self.step::<R, C, true>(sums, at.wrapping_sub(self.overlap), &mut rhs) };
            }
        }
    }

    /// Its place is worked out from its address, since a count would take a register that the innermost loop needs.
    #[cold]
    #[inline(always)]
    fn skips(&self, run: &usize) -> bool {
        let index = (opaque_here(std::ptr::from_ref(run).addr()) - self.runs.as_ptr().addr()) / size_of::<usize>();
        self.skipped_runs.unbounded_shr(index as u32) & 1 == 1
    }

    /// Adds the products of one step of each row with the next step of the right factor, and moves past that.
    ///
    /// # Safety
    /// The processor runs `K`, and both steps are readable.
    #[inline(always)]
    unsafe fn step<const R: usize, const C: usize, const OVERLAPS: bool>(
        &self,
        sums: &mut [[K::Acc; C]; MOST_ROWS],
        at: usize,
        rhs: &mut *const K::Rhs,
    ) {
        let register_len = const { K::LAYOUT.lanes * K::K_STEP };
        // SAFETY: the trait says that these read no more than one step.
        unsafe {
            let mut right = [K::load(*rhs); C];
            for register in 1..C {
                right[register] = K::load(rhs.add(register * register_len));
            }
            for row in 0..R {
                let left = K::broadcast(self.lhs[row].offset(at.cast_signed()));
                let left = if OVERLAPS { K::without_first(left, self.overlap) } else { left };
                for register in 0..C {
                    sums[row][register] = K::multiply_add(sums[row][register], left, right[register]);
                }
            }
            *rhs = rhs.add(C * register_len);
        }
    }
}
