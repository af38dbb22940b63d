//! The sums of a few output pixels, for one panel of output channels.

use super::micro::{LANES, MicroKernel, QUAD};
use super::operand::Operand;

/// The output channels in a full panel.
pub const WIDTH: usize = 4 * LANES;
pub const MOST_ROWS: usize = 6;

pub type Sums = [i32; WIDTH];

pub struct Tile<'a> {
    pub data: &'a [u8],
    /// Where each run of `quads` quads starts in a row of `data`.
    pub runs: &'a [usize],
    pub quads: usize,
    /// The panel's filters, and the distance between those of two blocks; of two taps if they are depthwise.
    pub weights: &'a [i8],
    pub stride: usize,
    pub columns: usize,
    /// What the sums start at.
    pub start: Sums,
}

impl Tile<'_> {
    /// Sets the sums of up to `K::ROWS` rows that start at the given offsets.
    ///
    /// # Safety
    /// The processor runs `K`, every run of every row lies in `data`, and `weights` holds whole blocks for `columns`.
    #[inline(always)]
    pub unsafe fn run<K: MicroKernel>(&self, rows: &[usize], sums: &mut [Sums; MOST_ROWS]) {
        let blocks = self.columns.div_ceil(LANES);
        for first in (0..blocks).step_by(K::PER_ROW) {
            // SAFETY: the caller's.
            unsafe {
                match blocks - first {
                    4 if const { K::PER_ROW == 4 } => self.with_blocks::<K, 4>(rows, first, sums),
                    3 if const { K::PER_ROW == 4 } => self.with_blocks::<K, 3>(rows, first, sums),
                    2 if const { K::PER_ROW == 4 } => self.with_blocks::<K, 2>(rows, first, sums),
                    _ => self.with_blocks::<K, 1>(rows, first, sums),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn with_blocks<K: MicroKernel, const C: usize>(
        &self,
        rows: &[usize],
        first: usize,
        sums: &mut [Sums; MOST_ROWS],
    ) {
        // SAFETY: the caller's.
        unsafe {
            match rows.len() {
                1 => self.with_size::<K, 1, C>(rows, first, sums),
                5.. if const { K::ROWS == 6 } => self.with_size::<K, 6, C>(rows, first, sums),
                _ => self.with_size::<K, 4, C>(rows, first, sums),
            }
        }
    }

    /// If there are fewer than `R` rows, the last is repeated.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn with_size<K: MicroKernel, const R: usize, const C: usize>(
        &self,
        rows: &[usize],
        first: usize,
        results: &mut [Sums; MOST_ROWS],
    ) {
        let left: [_; R] = std::array::from_fn(|row| self.data.as_ptr().wrapping_add(rows[row.min(rows.len() - 1)]));
        let mut right = self.weights.as_ptr().wrapping_add(first * self.stride);
        // SAFETY: the caller's.
        unsafe {
            let mut starts = [K::of([0; LANES]); C];
            for column in 0..C {
                starts[column] = K::of(self.start.as_chunks().0[first + column]);
            }
            let mut sums = [starts; R];
            for &run in self.runs {
                for quad in 0..self.quads {
                    let mut weights = [K::right(&*right.cast()); C];
                    for column in 1..C {
                        weights[column] = K::right(&*right.add(column * self.stride).cast());
                    }
                    for row in 0..R {
                        let data = K::left(*left[row].add(run + quad * QUAD).cast());
                        for column in 0..C {
                            sums[row][column] = sums[row][column].add_products(data, weights[column]);
                        }
                    }
                    right = right.add(LANES * QUAD);
                }
            }
            for row in 0..R {
                for column in 0..C {
                    results[row].as_chunks_mut().0[first + column] = sums[row][column].sums();
                }
            }
        }
    }

    /// Adds to one row's sums what its bytes lost by being clamped. The row starts at `start` in the operand.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline(always)]
    pub unsafe fn add_losses<K: MicroKernel>(&self, operand: &Operand, start: usize, sums: &mut Sums) {
        // A kernel's data is unsigned, so losses below the range are summed apart.
        for &sign in if operand.is_signed { &[1, -1][..] } else { &[1] } {
            // SAFETY: the caller's.
            let blocks = unsafe { self.losses::<K>(operand, start, sign) };
            for (sums, block) in sums.as_chunks_mut::<LANES>().0.iter_mut().zip(blocks) {
                // SAFETY: the caller's.
                let terms = unsafe { block.sums() };
                *sums = std::array::from_fn(|lane| sums[lane].wrapping_add(terms[lane].wrapping_mul(sign)));
            }
        }
    }

    #[inline(always)]
    unsafe fn losses<K: MicroKernel>(&self, operand: &Operand, start: usize, sign: i32) -> [K; WIDTH / LANES] {
        // Blocks that the panel lacks repeat its last.
        let last_block = (self.columns - 1) / LANES;
        let run_len = self.quads * QUAD;
        // SAFETY: the caller's.
        unsafe {
            let mut blocks = [K::of([0; LANES]); WIDTH / LANES];
            for (index, first) in self.runs.iter().map(|run| start + run).enumerate() {
                operand.for_each_loss(
                    first..first + run_len,
                    #[inline(always)]
                    |place, loss| {
                        let depth = index * run_len + place - first;
                        let quad = ((loss * sign).max(0) << (8 * (depth % QUAD))).to_le_bytes();
                        let weights = self.weights.as_ptr().add(depth / QUAD * QUAD * LANES);
                        for (block, sums) in blocks.iter_mut().enumerate() {
                            let weights = K::right(&*weights.add(block.min(last_block) * self.stride).cast());
                            *sums = sums.add_products(K::left(quad), weights);
                        }
                    },
                );
            }
            blocks
        }
    }

    /// The first `len` sums of one row, where each channel has a filter of its own.
    #[inline(always)]
    pub fn run_depthwise(&self, row: usize, len: usize) -> Sums {
        let mut sums = self.start;
        for (tap, &run) in self.runs.iter().enumerate() {
            let (data, weights) = (&self.data[row + run..][..len], &self.weights[tap * self.stride..][..len]);
            for ((sum, &x), &weight) in sums.iter_mut().zip(data).zip(weights) {
                *sum = sum.wrapping_add((i16::from(x) * i16::from(weight)).into());
            }
        }
        sums
    }
}
