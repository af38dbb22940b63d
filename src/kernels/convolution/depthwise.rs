//! Convolution with one filter for each channel. Vectors run across the channels.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use crate::epilogue::Block;
use crate::gemm::PanelLayout;
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch, opaque_here, unrolled};

/// The neighbouring pixels in registers.
pub const PIXELS: usize = 8;

/// As `[vector of channels][tap][lane]`, with zeros in the lanes past the last channel.
pub struct DepthwiseWeights<T>(pub(super) Scratch<T>);

impl<T: Float> Packing<T> for DepthwiseWeights<T> {
    fn pack(conv: &Convolution, weights: &[T]) -> Result<Self> {
        let (lanes, taps) = (PanelLayout::of::<T>().lanes, conv.sliding.tap_count());
        let mut packed = Scratch::zeroed(conv.outputs.next_multiple_of(lanes) * taps)?;
        for (packed, filters) in packed.chunks_mut(lanes * taps).zip(weights.chunks(lanes * taps)) {
            for (lane, filter) in filters.chunks(taps).enumerate() {
                packed[lane..].iter_mut().step_by(lanes).zip(filter).for_each(|(packed, &weight)| *packed = weight);
            }
        }
        Ok(Self(packed))
    }
}

pub fn vectors<T: Float>(conv: &Convolution) -> Option<f64> {
    conv.is_depthwise().then(|| conv.outputs.div_ceil(PanelLayout::of::<T>().lanes) as f64)
}

pub struct Depthwise;

impl<T: Float> ConvAlgorithm<T> for Depthwise {
    type Weights = DepthwiseWeights<T>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        Some(conv.pixels() * vectors::<T>(conv)? * (0.7 * conv.sliding.tap_count() as f64 + 2.0))
    }

    fn run(weights: &Self::Weights, io: &ConvIo<T>) -> Result<()> {
        let sliding = &io.conv().sliding;
        let row_cost = sliding.axes[2].output * io.conv().outputs * sliding.tap_count() / 4;
        parallel::for_each(parallel::ranges(sliding.output_rows(), row_cost), |rows| {
            dispatch(Rows { io, weights: &weights.0, rows });
        });
        Ok(())
    }
}

/// Some rows of the output.
struct Rows<'a, T> {
    io: &'a ConvIo<'a, T>,
    weights: &'a [T],
    rows: Range<usize>,
}

/// One or two vectors of channels, for the pixels from `x` on in one row of the output.
struct Strip<'a, T> {
    /// Both start at its first channel.
    input: *const T,
    weights: *const T,
    /// The distance between two vectors' weights.
    filter_len: usize,
    channels: usize,
    last_lanes: usize,
    /// The first tap and the first pixel of each input row that it reads.
    sources: &'a [(usize, usize)],
    width: Slide,
    x: usize,
}

impl<T: Float> VectorKernel<T> for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Convolution { sliding, outputs: channels, .. } = *self.io.conv();
        let width = sliding.axes[2];
        let filter_len = sliding.tap_count() * V::LANES;
        assert_eq!(self.weights.len(), channels.div_ceil(V::LANES) * filter_len);
        for row in self.rows {
            let sources = &sliding.source_rows(row);
            for x in (0..width.output).step_by(PIXELS) {
                let mut block = Block { rows: [0; PIXELS], column: 0, last_lanes: 0 };
                for pixel in 0..PIXELS {
                    block.rows[pixel] = (row * width.output + (x + pixel).min(width.output - 1)) * channels;
                }
                while block.column < channels {
                    // Two vectors share the work on addresses, where there are registers for both.
                    let is_pair = const { V::PER_ROW > 2 } && channels - block.column > V::LANES;
                    let last_column = block.column + if is_pair { V::LANES } else { 0 };
                    block.last_lanes = V::LANES.min(channels - last_column);
                    let strip = Strip {
                        input: self.io.input().as_ptr().wrapping_add(block.column),
                        weights: self.weights.as_ptr().wrapping_add(block.column / V::LANES * filter_len),
                        filter_len,
                        channels,
                        last_lanes: block.last_lanes,
                        sources,
                        width,
                        x,
                    };
                    // SAFETY: `io` has checked the lengths, `sources` are rows of the input, and each task has its own
                    // rows of the output.
                    unsafe {
                        if const { V::PER_ROW > 2 } && is_pair {
                            self.io.output().store(strip.sums::<V, 2>(), &block);
                        } else {
                            self.io.output().store(strip.sums::<V, 1>(), &block);
                        }
                    }
                    block.column = last_column + V::LANES;
                }
            }
        }
    }
}

impl<T: Float> Strip<'_, T> {
    /// # Safety
    /// The input has the rows of `sources`, and the weights all taps, for `C` vectors.
    #[inline(always)]
    unsafe fn sums<V: Vector<T>, const C: usize>(&self) -> [[V; C]; PIXELS] {
        let Self { width, x, .. } = *self;
        let is_inside =
            x * width.stride >= width.pad && (x + PIXELS - 1) * width.stride + width.span() <= width.input + width.pad;
        // SAFETY: that test is what `IS_INSIDE` asks for.
        unsafe { if is_inside { self.sums_where::<V, C, true>() } else { self.sums_where::<V, C, false>() } }
    }

    /// # Safety
    /// As for [`sums`](Self::sums). With `IS_INSIDE`, no tap is in the padding.
    #[inline(always)]
    unsafe fn sums_where<V: Vector<T>, const C: usize, const IS_INSIDE: bool>(&self) -> [[V; C]; PIXELS] {
        let is_single = const { size_of::<T>() == 4 };
        // SAFETY: each of these is for the width's own kernel and stride.
        unsafe {
            match (self.width.kernel, self.width.stride, self.width.dilate) {
                (3, 1, 1) if is_single => self.sliding_sums::<V, C, 3, 1, IS_INSIDE>(),
                (3, 2, 1) if is_single => self.sliding_sums::<V, C, 3, 2, IS_INSIDE>(),
                (5, 1, 1) if is_single => self.sliding_sums::<V, C, 5, 1, IS_INSIDE>(),
                (5, 2, 1) if is_single => self.sliding_sums::<V, C, 5, 2, IS_INSIDE>(),
                (7, 1, 1) if is_single => self.sliding_sums::<V, C, 7, 1, IS_INSIDE>(),
                _ => self.general_sums::<V, C, IS_INSIDE>(),
            }
        }
    }

    /// # Safety
    /// The filters have this tap.
    #[inline(always)]
    unsafe fn weights_at<V: Vector<T>, const C: usize>(&self, tap: usize) -> [V; C] {
        let mut weights = [V::splat(T::ZERO); C];
        for vector in 0..C {
            // SAFETY: each vector of channels has a whole vector for each tap.
            weights[vector] = unsafe { V::load(self.weights.add(vector * self.filter_len + tap * V::LANES)) };
        }
        weights
    }

    /// # Safety
    /// The strip's channels of a pixel start there.
    #[inline(always)]
    unsafe fn values_at<V: Vector<T>, const C: usize>(&self, source: *const T) -> [V; C] {
        // SAFETY: only the last vector may be a part of one.
        unsafe {
            let mut values = [V::load_first(source.add((C - 1) * V::LANES), self.last_lanes); C];
            if C == 2 {
                values[0] = V::load(source);
            }
            values
        }
    }

    /// Each input is loaded once, for all the taps that read it.
    #[inline(always)]
    unsafe fn sliding_sums<
        V: Vector<T>,
        const C: usize,
        const TAPS: usize,
        const STRIDE: usize,
        const IS_INSIDE: bool,
    >(
        &self,
    ) -> [[V; C]; PIXELS] {
        let mut sums = [[V::splat(T::ZERO); C]; PIXELS];
        // It wraps around in the padding on the left.
        let first_column = (self.x * STRIDE).wrapping_sub(self.width.pad);
        // Strips inside the image would otherwise pay for the tests of those at its sides.
        let first_column = if IS_INSIDE { first_column } else { opaque_here(first_column) };
        for &(first_tap, first_pixel) in self.sources {
            let mut weights = [[V::splat(T::ZERO); C]; TAPS];
            for tap in 0..TAPS {
                // SAFETY: this is one of the filter's taps.
                weights[tap] = unsafe { self.weights_at(first_tap + tap) };
            }
            let mut source =
                self.input.wrapping_add(first_pixel.wrapping_add(first_column).wrapping_mul(self.channels));
            unrolled!(column in 0..(PIXELS - 1) * STRIDE + TAPS => {
                if IS_INSIDE || first_column.wrapping_add(column) < self.width.input {
                    // SAFETY: this column is inside its row.
                    let values = unsafe { self.values_at(source) };
                    for tap in 0..TAPS {
                        let pixel = column.wrapping_sub(tap) / STRIDE;
                        if pixel < PIXELS && pixel * STRIDE + tap == column {
                            sums[pixel] = add_products(values, weights[tap], sums[pixel]);
                        }
                    }
                }
                source = source.wrapping_add(self.channels);
            });
            let _ = source;
        }
        sums
    }

    #[inline(always)]
    unsafe fn general_sums<V: Vector<T>, const C: usize, const IS_INSIDE: bool>(&self) -> [[V; C]; PIXELS] {
        let Slide { input, kernel, stride, dilate, pad, .. } = self.width;
        let mut sums = [[V::splat(T::ZERO); C]; PIXELS];
        let x = opaque_here(self.x);
        for &(first_tap, first_pixel) in self.sources {
            for tap in 0..kernel {
                // SAFETY: this is one of the filter's taps, and a column is read only if it is inside its row.
                unsafe {
                    let weights = self.weights_at(first_tap + tap);
                    unrolled!(pixel in 0..8 => {
                        let column = ((x + pixel) * stride + tap * dilate).wrapping_sub(pad);
                        if IS_INSIDE || column < input {
                            let values = self.values_at(self.input.add((first_pixel + column) * self.channels));
                            sums[pixel] = add_products(values, weights, sums[pixel]);
                        }
                    });
                }
            }
        }
        sums
    }
}

#[inline(always)]
fn add_products<T, V: Vector<T>, const C: usize>(values: [V; C], weights: [V; C], mut sums: [V; C]) -> [V; C] {
    for vector in 0..C {
        sums[vector] = values[vector].mul_add(weights[vector], sums[vector]);
    }
    sums
}
