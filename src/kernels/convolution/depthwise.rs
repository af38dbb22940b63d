//! Convolution with one filter for each channel. Vectors run across the channels.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};
use smallvec::SmallVec;

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use crate::epilogue::Block;
use crate::gemm::PanelLayout;
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch, opaque_here, unrolled};

/// The neighbouring pixels in registers.
const PIXELS: usize = 8;

/// As `[vector of channels][tap][lane]`, with zeros in the lanes past the last channel.
pub struct DepthwiseWeights<T>(Scratch<T>);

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

fn vectors<T: Float>(conv: &Convolution) -> Option<f64> {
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

/// One vector of channels, for the pixels from `x` on in one row of the output.
struct Strip<'a, T> {
    /// Both start at the vector's first channel.
    input: *const T,
    weights: *const T,
    channels: usize,
    lanes: usize,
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
        for row in self.rows {
            let sources = &sliding.source_rows(row);
            for x in (0..width.output).step_by(PIXELS) {
                let is_inside = x * width.stride >= width.pad
                    && (x + PIXELS - 1) * width.stride + width.span() <= width.input + width.pad;
                let mut block = Block { rows: [0; PIXELS], column: 0, last_lanes: 0 };
                for pixel in 0..PIXELS {
                    block.rows[pixel] = (row * width.output + (x + pixel).min(width.output - 1)) * channels;
                }
                for channel in (0..channels).step_by(V::LANES) {
                    let lanes = V::LANES.min(channels - channel);
                    let input = self.io.input().as_ptr().wrapping_add(channel);
                    let weights =
                        self.weights[channel * sliding.tap_count()..][..sliding.tap_count() * V::LANES].as_ptr();
                    let strip = Strip { input, weights, channels, lanes, sources, width, x };
                    (block.column, block.last_lanes) = (channel, lanes);
                    // SAFETY: `io` has checked the lengths, `sources` are rows of the input, and each task has its own
                    // rows of the output.
                    unsafe {
                        let sums = if is_inside { strip.sums::<V, true>() } else { strip.sums::<V, false>() };
                        self.io.output().store(sums, &block);
                    }
                }
            }
        }
    }
}

impl<T: Float> Strip<'_, T> {
    /// # Safety
    /// The input has the rows of `sources`, and the weights all taps. With `IS_INSIDE`, no tap is in the padding.
    #[inline(always)]
    unsafe fn sums<V: Vector<T>, const IS_INSIDE: bool>(&self) -> [[V; 1]; PIXELS] {
        let is_single = const { size_of::<T>() == 4 };
        // SAFETY: each of these is for the width's own kernel and stride.
        unsafe {
            match (self.width.kernel, self.width.stride, self.width.dilate) {
                (3, 1, 1) if is_single => self.sliding_sums::<V, 3, 1, IS_INSIDE>(),
                (3, 2, 1) if is_single => self.sliding_sums::<V, 3, 2, IS_INSIDE>(),
                (5, 1, 1) if is_single => self.sliding_sums::<V, 5, 1, IS_INSIDE>(),
                (5, 2, 1) if is_single => self.sliding_sums::<V, 5, 2, IS_INSIDE>(),
                (7, 1, 1) if is_single => self.sliding_sums::<V, 7, 1, IS_INSIDE>(),
                _ => self.general_sums::<V, IS_INSIDE>(),
            }
        }
    }

    /// Each input is loaded once, for all the taps that read it.
    #[inline(always)]
    unsafe fn sliding_sums<V: Vector<T>, const TAPS: usize, const STRIDE: usize, const IS_INSIDE: bool>(
        &self,
    ) -> [[V; 1]; PIXELS] {
        let mut sums = [[V::splat(T::ZERO)]; PIXELS];
        // It wraps around in the padding on the left.
        let first_column = (self.x * STRIDE).wrapping_sub(self.width.pad);
        // Strips inside the image would otherwise pay for the tests of those at its sides.
        let first_column = if IS_INSIDE { first_column } else { opaque_here(first_column) };
        for &(first_tap, first_pixel) in self.sources {
            let mut weights = [V::splat(T::ZERO); TAPS];
            for tap in 0..TAPS {
                // SAFETY: this is one of the filter's taps.
                weights[tap] = unsafe { V::load(self.weights.add((first_tap + tap) * V::LANES)) };
            }
            let mut source =
                self.input.wrapping_add(first_pixel.wrapping_add(first_column).wrapping_mul(self.channels));
            unrolled!(column in 0..(PIXELS - 1) * STRIDE + TAPS => {
                if IS_INSIDE || first_column.wrapping_add(column) < self.width.input {
                    // SAFETY: this column is inside its row.
                    let value = unsafe { V::load_first(source, self.lanes) };
                    for tap in 0..TAPS {
                        let pixel = column.wrapping_sub(tap) / STRIDE;
                        if pixel < PIXELS && pixel * STRIDE + tap == column {
                            sums[pixel][0] = value.mul_add(weights[tap], sums[pixel][0]);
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
    unsafe fn general_sums<V: Vector<T>, const IS_INSIDE: bool>(&self) -> [[V; 1]; PIXELS] {
        let Slide { input, kernel, stride, dilate, pad, .. } = self.width;
        let mut sums = [[V::splat(T::ZERO)]; PIXELS];
        let x = opaque_here(self.x);
        for &(first_tap, first_pixel) in self.sources {
            for tap in 0..kernel {
                // SAFETY: this is one of the filter's taps, and a column is read only if it is inside its row.
                unsafe {
                    let weight = V::load(self.weights.add((first_tap + tap) * V::LANES));
                    for pixel in 0..PIXELS {
                        let column = ((x + pixel) * stride + tap * dilate).wrapping_sub(pad);
                        if IS_INSIDE || column < input {
                            let value =
                                V::load_first(self.input.add((first_pixel + column) * self.channels), self.lanes);
                            sums[pixel][0] = value.mul_add(weight, sums[pixel][0]);
                        }
                    }
                }
            }
        }
        sums
    }
}

/// Each result gathers from the few pixels that reach it.
pub struct TransposedDepthwise;

/// Pairs of a tap, and of the place that it reads.
type Taps = SmallVec<[(usize, usize); 4]>;

impl Slide {
    /// The taps that reach an input, each with the output that it belongs to.
    fn reaching(&self, input: usize) -> Taps {
        let of_tap = |tap: usize| {
            let start =
                (input + self.pad).checked_sub(tap * self.dilate).filter(|start| start.is_multiple_of(self.stride))?;
            (start / self.stride < self.output).then_some((tap, start / self.stride))
        };
        (0..self.kernel).filter_map(of_tap).collect()
    }
}

impl<T: Float> ConvAlgorithm<T> for TransposedDepthwise {
    type Weights = DepthwiseWeights<T>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let products = conv.pixels() * conv.sliding.tap_count() as f64;
        Some(vectors::<T>(conv)? * (2.0 * products + 4.0 * conv.sliding.input_len(1) as f64))
    }

    fn run(weights: &Self::Weights, io: &ConvIo<T>) -> Result<()> {
        let sliding = &io.conv().sliding;
        let reaching = sliding.axes.map(|axis| (0..axis.input).map(|input| axis.reaching(input)).collect::<Vec<_>>());
        let rows = sliding.batch * sliding.axes[0].input * sliding.axes[1].input;
        parallel::for_each(parallel::ranges(rows, 2 * sliding.axes[2].input * io.conv().inputs), |rows| {
            dispatch(TransposedRows { io, weights: &weights.0, reaching: &reaching, rows });
        });
        Ok(())
    }
}

struct TransposedRows<'a, T> {
    io: &'a ConvIo<'a, T>,
    weights: &'a [T],
    /// For each position of each axis.
    reaching: &'a [Vec<Taps>; 3],
    rows: Range<usize>,
}

impl<T: Float> VectorKernel<T> for TransposedRows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Convolution { sliding, outputs: channels, .. } = *self.io.conv();
        let [depth, height, width] = sliding.axes;
        for row in self.rows {
            let (image, z, y) =
                (row / height.input / depth.input, row / height.input % depth.input, row % height.input);
            let mut sources = Taps::new();
            for &(depth_tap, plane) in &self.reaching[0][z] {
                for &(height_tap, line) in &self.reaching[1][y] {
                    let first_pixel = ((image * depth.output + plane) * height.output + line) * width.output;
                    sources.push(((depth_tap * height.kernel + height_tap) * width.kernel, first_pixel));
                }
            }
            for x in (0..width.input).step_by(PIXELS) {
                let columns: [_; PIXELS] = std::array::from_fn(|pixel| (x + pixel).min(width.input - 1));
                let taps = columns.map(|column| &self.reaching[2][column][..]);
                let rows = columns.map(|column| (row * width.input + column) * channels);
                for channel in (0..channels).step_by(V::LANES) {
                    let lanes = V::LANES.min(channels - channel);
                    let weights =
                        self.weights[channel * sliding.tap_count()..][..sliding.tap_count() * V::LANES].as_ptr();
                    let mut sums = [[V::splat(T::ZERO)]; PIXELS];
                    // SAFETY: `io` has checked the lengths, `reaching` names only taps and pixels that exist, and each
                    // task has its own rows of the output.
                    unsafe {
                        let input = self.io.input().as_ptr().add(channel);
                        for &(first_tap, first_pixel) in &sources {
                            unrolled!(pixel in 0..8 => {
                                for &(tap, column) in taps[pixel] {
                                    let value = V::load_first(input.add((first_pixel + column) * channels), lanes);
                                    sums[pixel][0] = value.mul_add(V::load(weights.add((first_tap + tap) * V::LANES)), sums[pixel][0]);
                                }
                            });
                        }
                        self.io.output().store(sums, &Block { rows, column: channel, last_lanes: lanes });
                    }
                }
            }
        }
    }
}
