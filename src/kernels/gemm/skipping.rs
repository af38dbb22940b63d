//! A product that skips the zeros of its left factor, such as those that ReLU leaves.
//!
//! Each row's other elements are listed with their places. One row at a time then takes their products with a block of
//! two panels, which stays in the first-level cache for a whole band of rows. The right factor must be finite.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::arch::x86_64::*;
use std::ops::Range;

use mxide_tensor::{DType, Float, Result, Scratch};

use super::{Packed, Product};
use crate::epilogue::Block;
use crate::vector::x86::F32x16;
use crate::vector::{Vector, prefetch};
use crate::{Isa, parallel, vectorized};

const LANES: usize = 16;
/// The columns of a panel, and the vectors of a pair of those.
const PANEL: usize = 64;
const VECTORS: usize = 2 * PANEL / LANES;
/// The elements of the depth in a block.
const DEPTH: usize = 64;
/// The rows of a band. Fewer would not repay fetching a block.
const ROWS: Range<usize> = 24..100;
/// The listed elements of a band, which stay in the second-level cache.
const MOST_LISTED: usize = 1 << 16;
/// The share of zeros from which skipping them is quicker, and that for just one pair of panels to repay the lists.
const LEAST_ZEROS: f32 = 0.56;
const LEAST_ZEROS_FOR_ONE_PAIR: f32 = 0.66;
const SAMPLED_ROWS: usize = 8;

/// Some rows without their zeros. Each row has a list for each block of the depth, in the order of the blocks.
struct Band {
    rows: Range<usize>,
    values: Scratch<f32>,
    /// The byte in a block of a panel at which each value's row starts.
    places: Scratch<i32>,
    /// Where each list ends.
    ends: Vec<usize>,
}

impl<'a, T: Float> Product<'a, T, T, T> {
    pub fn of_f32(self) -> Option<Product<'a, f32, f32, f32>> {
        // SAFETY: `T` is f32, so the types are the same.
        (T::DTYPE == DType::F32).then(|| unsafe { std::mem::transmute_copy(&self) })
    }
}

impl<T: Float> Packed<T> {
    pub(crate) fn is_finite(&self) -> bool {
        let mut panels = (0..self.columns()).step_by(PANEL).map(|first| self.panel(first));
        panels.all(|panel| vectorized!(T, |_| panel.iter().fold(true, |so_far, weight| so_far & weight.is_finite())))
    }
}

impl Product<'_, f32, f32, f32> {
    /// Whether the shape suits [`run_skipping_zeros`](Self::run_skipping_zeros), and some rows have enough of those.
    pub fn has_many_zeros(&self) -> bool {
        let lhs = &self.lhs;
        let has_whole_blocks = lhs.stride == 1 && lhs.run_len.is_multiple_of(LANES) && lhs.run_len >= DEPTH / 2;
        let is_wide = self.rhs.columns().is_multiple_of(2 * PANEL) && self.rhs.layout().width == PANEL;
        let is_tall = lhs.count >= ROWS.start && self.rhs.depth() * ROWS.start <= 2 * MOST_LISTED;
        if Isa::current() != Isa::Avx512 || !has_whole_blocks || !is_wide || !is_tall {
            return false;
        }
        let middle_run = lhs.runs[lhs.runs.len() / 2];
        let run_of = |sample: usize| {
            let row = lhs.count * (2 * sample + 1) / (2 * SAMPLED_ROWS);
            &lhs.data[lhs.rows.of(row) + middle_run..][..lhs.run_len.min(4 * DEPTH)]
        };
        let zeros =
            |run: &[f32]| run.iter().map(|&value| u32::from(value == 0.0)).sum::<u32>() as f32 / run.len() as f32;
        let least = if self.rhs.columns() == 2 * PANEL { LEAST_ZEROS_FOR_ONE_PAIR } else { LEAST_ZEROS };
        (0..SAMPLED_ROWS).map(run_of).map(zeros).sum::<f32>() >= least * SAMPLED_ROWS as f32
    }

    /// # Safety
    /// As for [`run`](Self::run), and it [has many zeros](Self::has_many_zeros).
    pub unsafe fn run_skipping_zeros(&self) -> Result<()> {
        self.check(&super::float_kernels()[0]);
        let (rows, pairs) = (self.lhs.count, self.rhs.columns() / (2 * PANEL));
        let threads = parallel::available_threads();
        let most_rows = (MOST_LISTED / self.rhs.depth()).clamp(ROWS.start, ROWS.end);
        // With few rows, the threads share out the columns, and each lists the rows for itself.
        let parts = if rows < threads * most_rows { threads.min(pairs) } else { 1 };
        let bands = rows.div_ceil(most_rows).next_multiple_of(threads.div_ceil(parts)).min(rows);
        parallel::try_for_each(0..bands * parts, |task| {
            let (part, band) = (task / bands, task % bands);
            // SAFETY: the processor has AVX-512, the bounds were checked, and each task has its own results.
            unsafe {
                let band = self.list(rows * band / bands..rows * (band + 1) / bands)?;
                let mut sums = Scratch::new(band.rows.len() * 2 * PANEL)?;
                for pair in pairs * part / parts..pairs * (part + 1) / parts {
                    self.multiply(&band, pair * 2 * PANEL, &mut sums);
                }
            }
            Ok(())
        })
    }

    /// Where each block of the depth starts in a row, and its length.
    fn blocks(&self) -> impl Iterator<Item = (usize, usize)> {
        let len = self.lhs.run_len;
        self.lhs.runs.iter().flat_map(move |run| (0..len).step_by(DEPTH).map(move |at| (run + at, DEPTH.min(len - at))))
    }

    /// # Safety
    /// The product has passed its check.
    #[target_feature(enable = "avx512f,popcnt")]
    unsafe fn list(&self, rows: Range<usize>) -> Result<Band> {
        let room = rows.len() * self.rhs.depth();
        let mut band = Band { rows, values: Scratch::new(room)?, places: Scratch::new(room)?, ends: Vec::new() };
        band.ends.reserve(band.rows.len() * self.blocks().count());
        let (values, places) = (band.values.as_mut_ptr(), band.places.as_mut_ptr());
        let row_bytes = (PANEL * size_of::<f32>()) as i32;
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let first_places = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(row_bytes));
        let mut count = 0;
        for (start, len) in self.blocks() {
            for row in band.rows.clone() {
                for at in (0..len).step_by(LANES) {
                    // SAFETY: runs are whole vectors, and no more have been listed than read, so one more has room.
                    unsafe {
                        let vector = _mm512_loadu_ps(self.lhs.data.as_ptr().add(self.lhs.rows.of(row) + start + at));
                        let kept = _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(vector, _mm512_setzero_ps());
                        let own_places = _mm512_add_epi32(first_places, _mm512_set1_epi32(at as i32 * row_bytes));
                        _mm512_storeu_ps(values.add(count), _mm512_mask_compress_ps(vector, kept, vector));
                        _mm512_storeu_epi32(
                            places.add(count),
                            _mm512_mask_compress_epi32(own_places, kept, own_places),
                        );
                        count += kept.count_ones() as usize;
                    }
                }
                band.ends.push(count);
            }
        }
        Ok(band)
    }

    /// Computes a band's results in the pair of panels that starts at a column. `sums` has room for those.
    ///
    /// # Safety
    /// The product has passed its check, the band is its own, and nothing else uses these results meanwhile.
    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")]
    unsafe fn multiply(&self, band: &Band, column: usize, sums: &mut [f32]) {
        let mut panels = [column, column + PANEL].map(|first| self.rhs.panel(first).as_ptr());
        let (values, places) = (band.values.as_ptr(), band.places.as_ptr());
        let (mut next, mut done) = (0, 0);
        for ((_, len), ends) in self.blocks().zip(band.ends.chunks(band.rows.len())) {
            let is_last = done + len == self.rhs.depth();
            // Between them, the rows fetch the next block: the first of the next pair, after the last.
            let mut upcoming =
                panels.map(|panel| panel.wrapping_add((len + usize::from(is_last) * self.rhs.depth()) * PANEL));
            let lines = (DEPTH * PANEL / LANES).div_ceil(ends.len());
            for ((row, &end), kept) in band.rows.clone().zip(ends).zip(sums.chunks_exact_mut(2 * PANEL)) {
                for upcoming in &mut upcoming {
                    (0..lines).for_each(|line| prefetch(upcoming.wrapping_add(line * LANES)));
                    *upcoming = upcoming.wrapping_add(lines * LANES);
                }
                let block =
                    Block { rows: [self.output_rows.of(row)], column: self.first_column + column, last_lanes: LANES };
                if is_last {
                    for array in self.output.touched_arrays().into_iter().flatten() {
                        block.prefetch(array, 2 * PANEL);
                    }
                }
                let mut totals = [<F32x16 as Vector<f32>>::splat(0.0); VECTORS];
                // SAFETY: the lists are within the band, their places within this block, and `kept` has `VECTORS`.
                unsafe {
                    if done > 0 {
                        for vector in 0..VECTORS {
                            totals[vector] = F32x16::load(kept.as_ptr().add(vector * LANES));
                        }
                    }
                    while next < end {
                        let (value, place) = (F32x16::splat(*values.add(next)), *places.add(next) as usize);
                        for vector in 0..VECTORS {
                            let weights = panels[2 * vector / VECTORS].byte_add(place).add(vector * LANES % PANEL);
                            totals[vector] = Vector::<f32>::mul_add(value, F32x16::load(weights), totals[vector]);
                        }
                        next += 1;
                    }
                    if is_last {
                        self.output.store([totals], &block);
                    } else {
                        for vector in 0..VECTORS {
                            totals[vector].store(kept.as_mut_ptr().add(vector * LANES));
                        }
                    }
                }
            }
            panels = panels.map(|panel| panel.wrapping_add(len * PANEL));
            done += len;
        }
    }
}
