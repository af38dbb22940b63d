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
    #[inline(always)]
    pub fn add_losses(&self, operand: &Operand, start: usize, sums: &mut Sums) {
        let run_len = self.quads * QUAD;
        for (index, first) in self.runs.iter().map(|run| start + run).enumerate() {
            operand.for_each_loss(
                first..first + run_len,
                #[inline(always)]
                |place, loss| {
                    let depth = index * run_len + place - first;
                    // Shifting a whole quad, first up and then down, leaves one weight with its sign.
                    let up = 8 * (QUAD - 1 - depth % QUAD);
                    let blocks = sums.as_chunks_mut::<LANES>().0.iter_mut().zip(self.weights.chunks(self.stride));
                    for (sums, weights) in blocks {
                        let quads = &weights[depth / QUAD * QUAD * LANES..][..QUAD * LANES];
                        for (sum, quad) in sums.iter_mut().zip(bytemuck::cast_slice::<_, [u8; QUAD]>(quads)) {
                            *sum = sum.wrapping_add(loss * (i32::from_le_bytes(*quad) << up >> 24));
                        }
                    }
                },
            );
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
