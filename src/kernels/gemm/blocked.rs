//! Cuts a product into tasks for the threads, blocks for the caches and tiles for the registers.

use std::ops::Range;

use mxide_tensor::Float;

use super::tile::{ROWS, Tile};
use super::{Activation, Blocking, Epilogue, Packed, Panels};
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch_once};

/// Rows of a panel that are used together. Two such blocks, one in use and one arriving, fit in the second-level cache.
const DEPTH: usize = 512;
/// How many tiles share a block of the right factor.
const BAND_TILES: Range<usize> = 4..44;
/// Multiply-adds that are not worth a second thread.
const SMALL: usize = 1 << 18;

/// Where each row of a matrix starts.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    Every(usize),
    Listed(&'a [usize]),
}

impl Offsets<'_> {
    #[inline(always)]
    fn of(self, row: usize) -> usize {
        match self {
            Self::Every(stride) => row * stride,
            Self::Listed(offsets) => offsets[row],
        }
    }

    /// Saturates, as do the sums that it goes into, so that no check of a bound can wrap around.
    fn greatest(self, count: usize) -> usize {
        match self {
            Self::Every(stride) => (count - 1).saturating_mul(stride),
            Self::Listed(offsets) => offsets[..count].iter().fold(0, |a, &b| a.max(b)),
        }
    }

    fn are_apart(self, count: usize, distance: usize) -> bool {
        match self {
            Self::Every(stride) => stride >= distance,
            Self::Listed(offsets) => {
                let ascend_apart = |offsets: &[usize]| offsets.is_sorted_by(|&a, &b| a.saturating_add(distance) <= b);
                // Most lists ascend, which spares a copy that has an entry for each pixel.
                if ascend_apart(&offsets[..count]) {
                    return true;
                }
                let mut sorted = offsets[..count].to_vec();
                sorted.sort_unstable();
                ascend_apart(&sorted)
            }
        }
    }
}

/// A left factor whose element `(row, run * run_len + i)` is `data[rows[row] + runs[run] + i * step]`.
pub struct Patches<'a, T> {
    pub data: &'a [T],
    pub count: usize,
    pub rows: Offsets<'a>,
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
}

struct Product<'a, T> {
    left: &'a Patches<'a, T>,
    right: Packed<'a, T>,
    output: Disjoint<T>,
    output_rows: Offsets<'a>,
    epilogue: &'a Epilogue<'a, T>,
}

/// Sets the rows of `output`, which must not overlap, to `left × right`.
pub fn multiply<T: Float>(
    left: &Patches<T>,
    right: Packed<T>,
    output: &mut [T],
    output_rows: Offsets,
    epilogue: &Epilogue<T>,
) {
    let (rows, columns) = (left.count, right.columns);
    if rows == 0 || columns == 0 {
        return;
    }
    // The tiles trust these checks.
    let output_end = output_rows.greatest(rows).saturating_add(columns);
    assert_eq!(left.runs.len().checked_mul(left.run_len), Some(right.rows));
    assert!(output_end <= output.len() && output_rows.are_apart(rows, columns));
    assert!(epilogue.residual.is_none_or(|residual| residual.len() >= output_end));
    assert!(epilogue.bias.is_none_or(|bias| bias.len() >= columns));
    if let Some(last_run) = left.runs.iter().max().filter(|_| left.run_len > 0) {
        let within_run = (left.run_len - 1).saturating_mul(left.step);
        assert!(left.rows.greatest(rows).saturating_add(*last_run).saturating_add(within_run) < left.data.len());
    }

    let width = Panels::of::<T>().width;
    let blocking = Blocking {
        tiles: rows.div_ceil(ROWS),
        panels: columns.div_ceil(width),
        band_tiles: BAND_TILES,
        is_small: rows * columns * (right.rows + 8) < SMALL,
    };
    let product = Product { left, right, output: Disjoint::new(output), output_rows, epilogue };
    blocking.run(|tiles, panel| {
        let task = Task { product: &product, tiles, columns: panel * width..columns.min((panel + 1) * width) };
        dispatch_once!(Task<'_> -> (), task)
    });
}

/// Some tiles of one panel.
struct Task<'a, T> {
    product: &'a Product<'a, T>,
    tiles: Range<usize>,
    columns: Range<usize>,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Product { left, right, output, output_rows, epilogue } = self.product;
        let (column, vectors) = (self.columns.start, self.columns.len().div_ceil(V::LANES));
        let row_bytes = vectors * size_of::<V>();
        // Rows are shared out evenly, since a tile with few of them is slow.
        let all_tiles = left.count.div_ceil(ROWS);
        let (least_rows, taller_tiles) = (left.count / all_tiles, left.count % all_tiles);
        let (mut run, mut start, mut done) = (0, 0, 0);
        loop {
            // A block is some whole runs, or a part of a long one.
            let run_len = left.run_len.div_ceil(left.run_len.div_ceil(DEPTH).max(1)).min(left.run_len - start);
            let run_count = if run_len == left.run_len { DEPTH / run_len.max(1) } else { 1 };
            let runs = &left.runs[run..left.runs.len().min(run + run_count)];
            let depth = runs.len() * run_len;
            let is_last = done + depth == right.rows;
            let block = right.data[column * right.rows + done * vectors * V::LANES..].as_ptr();
            let upcoming_step = row_bytes.div_ceil(self.tiles.len()).min(64);
            let mut tile = Tile {
                left: [left.data.as_ptr(); ROWS],
                runs,
                run_len,
                step: left.step,
                right: block,
                upcoming: block.cast::<u8>().wrapping_add(depth * row_bytes),
                upcoming_step,
                output: output.at(column),
                offsets: [0; ROWS],
                last_lanes: self.columns.len() - (vectors - 1) * V::LANES,
                accumulate: epilogue.accumulate || done > 0,
                bias: epilogue.bias.filter(|_| is_last).map(|bias| bias[column..].as_ptr()),
                residual: epilogue.residual.filter(|_| is_last).map(|residual| residual[column..].as_ptr()),
                clamp: match epilogue.activation {
                    Activation::Clamp(low, high) if is_last => Some((low, high)),
                    _ => None,
                },
            };
            for index in self.tiles.clone() {
                let first_row = index * least_rows + index.min(taller_tiles);
                let rows = least_rows + usize::from(index < taller_tiles);
                for row in 0..rows {
                    tile.left[row] = left.data.as_ptr().wrapping_add(left.rows.of(first_row + row) + start * left.step);
                    tile.offsets[row] = output_rows.of(first_row + row);
                }
                // SAFETY: `multiply` checked the bounds, and no other task has these rows of this panel.
                unsafe {
                    tile.run::<V>(rows, vectors);
                    if is_last && !epilogue.activation.is_at_most_clamp() {
                        epilogue.activation.apply_at::<V>(tile.output, &tile.offsets[..rows], self.columns.clone());
                    }
                }
                tile.upcoming = tile.upcoming.wrapping_add(depth * upcoming_step);
            }
            if is_last {
                return;
            }
            done += depth;
            (run, start) = if start + run_len == left.run_len { (run + runs.len(), 0) } else { (run, start + run_len) };
        }
    }
}
