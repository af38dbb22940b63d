//! The sums of a few output pixels, for one panel of output channels.

use super::block::{Block, LANES, QUAD};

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
    /// Sets the sums of up to `B::ROWS` rows that start at the given offsets.
    ///
    /// # Safety
    /// The processor runs `B`, every run of every row lies in `data`, and `weights` holds whole blocks for `columns`.
    #[inline(always)]
    pub unsafe fn run<B: Block>(&self, rows: &[usize], sums: &mut [Sums; MOST_ROWS]) {
        let blocks = self.columns.div_ceil(LANES);
        for first in (0..blocks).step_by(B::PER_ROW) {
            // SAFETY: the caller's.
            unsafe {
                match blocks - first {
                    4 if const { B::PER_ROW == 4 } => self.with_blocks::<B, 4>(rows, first, sums),
                    3 if const { B::PER_ROW == 4 } => self.with_blocks::<B, 3>(rows, first, sums),
                    2 if const { B::PER_ROW == 4 } => self.with_blocks::<B, 2>(rows, first, sums),
                    _ => self.with_blocks::<B, 1>(rows, first, sums),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn with_blocks<B: Block, const C: usize>(&self, rows: &[usize], first: usize, sums: &mut [Sums; MOST_ROWS]) {
        // SAFETY: the caller's.
        unsafe {
            match rows.len() {
                1 => self.with_size::<B, 1, C>(rows, first, sums),
                5.. if const { B::ROWS == 6 } => self.with_size::<B, 6, C>(rows, first, sums),
                _ => self.with_size::<B, 4, C>(rows, first, sums),
            }
        }
    }

    /// If there are fewer than `R` rows, the last is repeated.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn with_size<B: Block, const R: usize, const C: usize>(
        &self,
        rows: &[usize],
        first: usize,
        results: &mut [Sums; MOST_ROWS],
    ) {
        let left: [_; R] = std::array::from_fn(|row| self.data.as_ptr().wrapping_add(rows[row.min(rows.len() - 1)]));
        let mut right = self.weights.as_ptr().wrapping_add(first * self.stride);
        // SAFETY: the caller's.
        unsafe {
            let mut starts = [B::of([0; LANES]); C];
            for column in 0..C {
                starts[column] = B::of(self.start.as_chunks().0[first + column]);
            }
            let mut sums = [starts; R];
            for &run in self.runs {
                for quad in 0..self.quads {
                    let mut weights = [B::weights(&*right.cast()); C];
                    for column in 1..C {
                        weights[column] = B::weights(&*right.add(column * self.stride).cast());
                    }
                    for row in 0..R {
                        let data = B::data(*left[row].add(run + quad * QUAD).cast());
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
