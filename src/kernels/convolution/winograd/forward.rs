//! The outputs, a block of tiles and a panel of filters at a time.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{Float, Result};
use smallvec::SmallVec;

use super::points::{self, both_axes};
use super::{Filters, POINTS, Padded, Planes, Tiling, few_tiles, share};
use crate::gemm::{Activation, Epilogue, Panels, SmallProduct, packed_len};
use crate::parallel;
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch_f32};

/// The most tiles that share a transform of the filters.
const TILES: usize = 54;
/// The most input channels whose filters are transformed at once.
const DEPTH: usize = 128;

struct Job<'a, T> {
    tiling: Tiling,
    input: Padded<'a, T>,
    packed: &'a [T],
    output: Disjoint<T>,
    epilogue: &'a Epilogue<'a, T>,
}

impl Tiling {
    /// Sets every output, directly where the data or the filters call for that.
    pub fn forward<T: Float>(self, input: &[T], packed: &[T], output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
        if self.has_selective_filter(packed) {
            return self.convolution.forward_directly(input, packed, output, epilogue);
        }
        let division = self.divide(input)?;
        self.forward_tiles(&division.even_tiles, input, packed, output, epilogue)?;
        self.convolution.forward_pixels(&division.direct_pixels, input, packed, output, epilogue)
    }

    /// `tiles` are in ascending order.
    fn forward_tiles<T: Float>(
        self,
        tiles: &[usize],
        input: &[T],
        packed: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let (sliding, inputs, outputs) = (self.convolution.sliding, self.convolution.inputs, self.convolution.outputs);
        // The tasks trust these checks.
        assert!(output.len() == sliding.batch * sliding.product(|axis| axis.output) * outputs && !epilogue.accumulate);
        assert!(packed.len() >= packed_len::<T>(9 * inputs, outputs));
        assert!(epilogue.bias.is_none_or(|bias| bias.len() >= outputs));
        assert!(epilogue.residual.is_none_or(|residual| residual.len() >= output.len()));
        let input = Padded::new(input, sliding.batch * sliding.product(|axis| axis.input), inputs);
        let job = Job { tiling: self, input, packed, output: Disjoint::new(output), epilogue };

        // Few tiles are shared among the threads by their filters, so that each weight is still transformed once.
        let (threads, panels) = (thread_count(), outputs.div_ceil(Panels::of::<T>().width));
        let blocks = tiles.len().div_ceil(TILES);
        let groups = if blocks.is_multiple_of(threads) || blocks >= 4 * threads { 1 } else { panels.min(threads) };
        let blocks = blocks.next_multiple_of(threads.div_ceil(groups)).min(tiles.len());
        parallel::try_for_each(0..blocks * groups, |task| {
            let tiles = &tiles[share(&(0..tiles.len()), task / groups, blocks)];
            let panels = share(&(0..panels), task % groups, groups);
            dispatch_f32!(Task<'_> -> Result<()>, Task { job: &job, tiles, panels })
        })
    }
}

struct Task<'a, T> {
    job: &'a Job<'a, T>,
    tiles: &'a [usize],
    panels: Range<usize>,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Result<()> {
        let (job, width, group) = (self.job, V::LANES * V::PER_ROW, few_tiles::group::<T, V>());
        let (channels, outputs) = (job.tiling.convolution.inputs, job.tiling.convolution.outputs);
        let are_few = self.tiles.len() <= few_tiles::most::<T, V>();
        let rows = self.tiles.len().next_multiple_of(if are_few { group } else { 1 });
        let (mut inputs, mut sums) =
            (Planes::new(POINTS, rows, (channels.div_ceil(16) | 1) * 16)?, Planes::new(POINTS, rows, width)?);
        let mut transformed = Planes::new(if are_few { 0 } else { 6 }, DEPTH.min(channels), width)?;
        if rows > self.tiles.len() {
            inputs.memory.fill(T::ZERO);
        }
        let (step, memory, row_len) = (if are_few { group } else { rows }, inputs.at(0), POINTS * inputs.width);
        let group_at = |row: usize| few_tiles::places::<T, V>(memory.wrapping_add(row * row_len), channels);
        // SAFETY: `forward_tiles` checked the lengths, and no other task has these tiles of these panels.
        unsafe {
            for (row, tiles) in (0..rows).step_by(step).zip(self.tiles.chunks(step)) {
                let places = if are_few { group_at(row) } else { inputs.places::<V>() };
                job.tiling.transform_inputs::<T, V>(&job.input, tiles.iter().copied(), 0..channels, &places);
            }
            for first in self.panels.clone().map(|panel| panel * width) {
                let columns = first..outputs.min(first + width);
                sums.width = columns.len().next_multiple_of(V::LANES);
                for depth in (0..channels).step_by(DEPTH).map(|start| start..channels.min(start + DEPTH)) {
                    let (tap_stride, len) = (channels * sums.width, depth.len() * sums.width);
                    let filters = Filters {
                        start: job.packed.as_ptr().add(first * 9 * channels + depth.start * sums.width),
                        tap_stride,
                        upcoming: if depth.end < channels { len } else { len + 8 * tap_stride },
                    };
                    if are_few {
                        for row in (0..rows).step_by(group) {
                            few_tiles::multiply::<T, V>(&group_at(row), &filters, &depth, (&mut sums, row));
                        }
                    } else {
                        multiply::<T, V>(&mut inputs, rows, (&filters, &mut transformed), depth, &mut sums);
                    }
                }
                self.finish::<V>(&mut sums, columns);
            }
        }
        Ok(())
    }
}

/// Adds some channels' products to the sums, or starts those if the channels start at 0.
#[inline(always)]
unsafe fn multiply<T: Float, V: Vector<T>>(
    inputs: &mut Planes<T>,
    rows: usize,
    (filters, transformed): (&Filters<T>, &mut Planes<T>),
    channels: Range<usize>,
    sums: &mut Planes<T>,
) {
    #[inline(always)]
    unsafe fn transform<T: Float, V: Vector<T>, const ROW: usize>(
        filters: &Filters<T>,
        len: usize,
        target: &mut Planes<T>,
    ) {
        let (first, plane) = (target.at(0), target.plane);
        for at in (0..len).step_by(V::LANES) {
            // SAFETY: the caller's.
            unsafe {
                let line = points::row_of_filter::<T, V, ROW>(filters.start.add(at), filters.tap_stride);
                for x in 0..6 {
                    line[x].store_first(first.add(x * plane + at), V::LANES);
                }
            }
        }
    }
    let len = channels.len() * sums.width;
    for point in 0..POINTS {
        // SAFETY: the caller's.
        unsafe {
            match point {
                0 => transform::<T, V, 0>(filters, len, transformed),
                6 => transform::<T, V, 1>(filters, len, transformed),
                12 => transform::<T, V, 2>(filters, len, transformed),
                18 => transform::<T, V, 3>(filters, len, transformed),
                24 => transform::<T, V, 4>(filters, len, transformed),
                30 => transform::<T, V, 5>(filters, len, transformed),
                _ => {}
            }
            let left = (inputs.at(point).add(channels.start).cast_const(), (inputs.width, 1));
            let size = [rows, channels.len(), sums.width / V::LANES];
            let mut product = SmallProduct::new(left, transformed.at(point % 6), sums.at(point), size);
            product.accumulate = channels.start > 0;
            // Each product fetches a quarter of one tap of the next filters.
            let next =
                filters.start.wrapping_add(filters.upcoming + point / 4 * filters.tap_stride + point % 4 * len / 4);
            product.upcoming = (next.cast(), len / 4 * size_of::<T>());
            product.multiply();
        }
    }
}

impl<T: Float> Task<'_, T> {
    /// Turns the sums into some columns of the output.
    #[inline(always)]
    unsafe fn finish<V: Vector<T>>(&self, sums: &mut Planes<T>, columns: Range<usize>) {
        let Job { tiling, output, epilogue, .. } = self.job;
        let (low, high) =
            if let Activation::Clamp(low, high) = epilogue.activation { (low, high) } else { (T::LOWEST, T::HIGHEST) };
        for (index, &tile) in self.tiles.iter().enumerate() {
            let offsets =
                tiling.pixels::<4>(tile).map(|row| row.map(|pixel| Some(pixel? * tiling.convolution.outputs)));
            // SAFETY: the caller's.
            unsafe {
                for column in columns.clone().step_by(V::LANES) {
                    let (lanes, first) =
                        (V::LANES.min(columns.end - column), sums.row(index).add(column - columns.start));
                    let bias = match epilogue.bias {
                        Some(bias) => V::load_first(bias.as_ptr().add(column), lanes),
                        None => V::splat(T::ZERO),
                    };
                    both_axes!(6 => 4, points::to_outputs, |y, x| V::load(first.add((y * 6 + x) * sums.plane)), |y, x, sum| {
                        let Some(offset) = offsets[y][x] else { continue };
                        let mut sum = sum.add(bias);
                        if let Some(residual) = epilogue.residual {
                            sum = sum.add(V::load_first(residual.as_ptr().add(offset + column), lanes));
                        }
                        sum.clamp(V::splat(low), V::splat(high)).store_first(output.at(offset + column), lanes)
                    });
                }
                if !epilogue.activation.is_at_most_clamp() {
                    let inside: SmallVec<[_; 16]> = offsets.as_flattened().iter().flatten().copied().collect();
                    epilogue.activation.apply_at::<V>(output.at(columns.start), &inside, columns.clone());
                }
            }
        }
    }
}
