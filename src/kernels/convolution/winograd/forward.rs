//! The outputs, a block of tiles and a panel of filters at a time.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{Float, Result};

use super::points::{self, both_axes};
use super::{POINTS, Padded, Planes, Tiling, share};
use crate::gemm::{Activation, Epilogue, Panels, SmallProduct, packed_len};
use crate::parallel;
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch};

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
    pub fn forward<T: Float>(self, input: &[T], packed: &[T], output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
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
        let blocks = self.count().div_ceil(TILES);
        let groups = if blocks % threads == 0 || blocks >= 4 * threads { 1 } else { panels.min(threads) };
        let blocks = blocks.next_multiple_of(threads.div_ceil(groups)).min(self.count());
        parallel::try_for_each(0..blocks * groups, |task| {
            let (tiles, panels) =
                (share(&(0..self.count()), task / groups, blocks), share(&(0..panels), task % groups, groups));
            dispatch(Task { job: &job, tiles, panels })
        })
    }
}

struct Task<'a, T> {
    job: &'a Job<'a, T>,
    tiles: Range<usize>,
    panels: Range<usize>,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Result<()> {
        let (job, rows, width) = (self.job, self.tiles.len(), V::LANES * V::PER_ROW);
        let (channels, outputs) = (job.tiling.convolution.inputs, job.tiling.convolution.outputs);
        let mut inputs = Planes::new(POINTS, rows, (channels.div_ceil(16) | 1) * 16)?;
        let (mut filters, mut sums) = (Planes::new(6, DEPTH.min(channels), width)?, Planes::new(POINTS, rows, width)?);
        // SAFETY: `forward` checked the lengths, and no other task has these tiles of these panels.
        unsafe {
            job.tiling.transform_inputs::<T, V>(&job.input, self.tiles.clone(), 0..channels, &mut inputs);
            for first in self.panels.clone().map(|panel| panel * width) {
                let columns = first..outputs.min(first + width);
                let vectors = columns.len().div_ceil(V::LANES);
                (filters.width, sums.width) = (vectors * V::LANES, vectors * V::LANES);
                let (tap_stride, pieces) = (channels * filters.width, channels.div_ceil(DEPTH));
                for depth in (0..pieces).map(|piece| share(&(0..channels), piece, pieces)) {
                    let taps = job.packed.as_ptr().add(first * 9 * channels + depth.start * filters.width);
                    let len = depth.len() * filters.width;
                    let upcoming = taps.wrapping_add(if depth.end < channels { len } else { len + 8 * tap_stride });
                    for point in 0..POINTS {
                        if point % 6 == 0 {
                            transform_filters::<T, V>(point / 6, taps, tap_stride, len, &mut filters);
                        }
                        let left = (inputs.at(point).add(depth.start).cast_const(), (inputs.width, 1));
                        let mut product = SmallProduct::new(
                            left,
                            filters.at(point % 6),
                            sums.at(point),
                            [rows, depth.len(), vectors],
                        );
                        product.accumulate = depth.start > 0;
                        // Each product fetches a quarter of one tap of the next filters.
                        let next = upcoming.wrapping_add(point / 4 * tap_stride + point % 4 * len / 4);
                        product.upcoming = (next.cast(), len / 4 * size_of::<T>());
                        dispatch(product);
                    }
                }
                self.finish::<V>(&mut sums, columns);
            }
        }
        Ok(())
    }
}

/// One row of the points, for `len` values of each tap.
#[inline(always)]
unsafe fn transform_filters<T: Float, V: Vector<T>>(
    row: usize,
    taps: *const T,
    stride: usize,
    len: usize,
    target: &mut Planes<T>,
) {
    #[inline(always)]
    unsafe fn of_row<T: Float, V: Vector<T>, const ROW: usize>(
        taps: *const T,
        stride: usize,
        len: usize,
        target: &mut Planes<T>,
    ) {
        let (first, plane) = (target.at(0), target.plane);
        for at in (0..len).step_by(V::LANES) {
            let mut line = [V::splat(T::ZERO); 3];
            // SAFETY: the caller's.
            unsafe {
                for x in 0..3 {
                    let tap = taps.add(x * stride + at);
                    line[x] =
                        points::of_taps([V::load(tap), V::load(tap.add(3 * stride)), V::load(tap.add(6 * stride))])
                            [ROW];
                }
                let line = points::of_taps(line);
                for x in 0..6 {
                    line[x].store_first(first.add(x * plane + at), V::LANES);
                }
            }
        }
    }
    // SAFETY: the caller's.
    unsafe {
        match row {
            0 => of_row::<T, V, 0>(taps, stride, len, target),
            1 => of_row::<T, V, 1>(taps, stride, len, target),
            2 => of_row::<T, V, 2>(taps, stride, len, target),
            3 => of_row::<T, V, 3>(taps, stride, len, target),
            4 => of_row::<T, V, 4>(taps, stride, len, target),
            _ => of_row::<T, V, 5>(taps, stride, len, target),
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
        for (index, tile) in self.tiles.clone().enumerate() {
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
                if matches!(epilogue.activation, Activation::Slopes(_) | Activation::Function(_)) {
                    for offset in offsets.as_flattened().iter().flatten() {
                        let values = std::slice::from_raw_parts_mut(output.at(offset + columns.start), columns.len());
                        epilogue.activation.apply(values, columns.start);
                    }
                }
            }
        }
    }
}
