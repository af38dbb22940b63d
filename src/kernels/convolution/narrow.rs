//! Convolution with few channels and filters that are three wide.
//!
//! A product's tile is then too narrow, or its runs too short, to keep the processor busy. Here the registers hold one
//! vector of channels for many neighbouring pixels, and each input is loaded once for the three taps that read it.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::Result;

use super::algorithm::{ConvAlgorithm, ConvIo, Cost};
use super::direct::{PackedFilters, for_each_piece, padding_cost};
use super::{Convolution, PaddedInput};
use crate::epilogue::{Block, Output};
use crate::gemm::{Packed, PanelLayout};
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch, unrolled};

/// The pixels in registers, for a processor with 32 of those and for one with 16, where twelve would spill.
const MANY_PIXELS: usize = 16;
const FEW_PIXELS: usize = 8;

pub struct Narrow;

fn block_pixels() -> usize {
    let PanelLayout { lanes, width, .. } = PanelLayout::of::<f32>();
    if width > 2 * lanes { MANY_PIXELS } else { FEW_PIXELS }
}

impl ConvAlgorithm<f32> for Narrow {
    type Weights = PackedFilters<f32, 1>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let Slide { kernel, dilate, stride, output, .. } = conv.sliding.axes[2];
        let lanes = PanelLayout::of::<f32>().lanes;
        let fits = conv.groups == 1 && kernel == 3 && dilate == 1 && stride <= 2;
        let computed = conv.sliding.output_rows() as f64 * output.next_multiple_of(block_pixels()) as f64;
        let per_vector = conv.filter_len() as f64 * if stride == 1 { 0.6 } else { 0.66 } + 2.5;
        fits.then(|| computed * conv.outputs.div_ceil(lanes) as f64 * per_vector + padding_cost(conv))
    }

    fn run(filters: &Self::Weights, io: &ConvIo<f32>) -> Result<()> {
        for_each_piece(io, |conv, input, output| {
            let width = conv.sliding.axes[2];
            let reach = (width.output.next_multiple_of(block_pixels()) - 1) * width.stride + width.kernel;
            let size = conv.sliding.axes.map(|axis| axis.input);
            let input =
                PaddedInput::new(input, conv.sliding.batch, conv.inputs, size, [0, 0, width.pad], [0, 0, reach])?;
            let mut conv = *conv;
            conv.sliding.axes[2] = Slide { input: input.width(), pad: 0, ..width };
            let row_cost = width.output * conv.weights_len() / 16;
            parallel::for_each(parallel::ranges(conv.sliding.output_rows(), row_cost), |rows| {
                dispatch(Rows { conv: &conv, input: input.data(), output: &output, filters: &filters.groups[0], rows });
            });
            Ok(())
        })
    }
}

/// Some rows of the output.
struct Rows<'a> {
    /// Over an input whose rows are padded for whole blocks of pixels.
    conv: &'a Convolution,
    input: &'a [f32],
    output: &'a Output<'a, f32>,
    filters: &'a Packed<f32>,
    rows: Range<usize>,
}

impl VectorKernel<f32> for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<f32>>(self) {
        if const { V::PER_ROW > 2 } { self.in_blocks::<V, MANY_PIXELS>() } else { self.in_blocks::<V, FEW_PIXELS>() }
    }
}

impl Rows<'_> {
    #[inline(always)]
    fn in_blocks<V: Vector<f32>, const PIXELS: usize>(&self) {
        let Convolution { sliding, outputs, .. } = *self.conv;
        let width = sliding.axes[2];
        for row in self.rows.clone() {
            let sources = &sliding.source_rows(row);
            for x in (0..width.output).step_by(PIXELS) {
                let mut block = Block { rows: [0; PIXELS], column: 0, last_lanes: 0 };
                for pixel in 0..PIXELS {
                    block.rows[pixel] = (row * width.output + (x + pixel).min(width.output - 1)) * outputs;
                }
                for channel in (0..outputs).step_by(V::LANES) {
                    (block.column, block.last_lanes) = (channel, V::LANES.min(outputs - channel));
                    // SAFETY: `sources` are rows of the input, which reach past the last block, and each task has its
                    // own rows of the output.
                    unsafe {
                        let sums = match width.stride {
                            1 => self.sums::<V, PIXELS, 1>(sources, x, channel),
                            _ => self.sums::<V, PIXELS, 2>(sources, x, channel),
                        };
                        self.output.store(sums, &block);
                    }
                }
            }
        }
    }

    /// One vector of channels, from `channel` on, for the pixels from `x` on. `sources` has the first tap and the first
    /// pixel of each input row that they read.
    ///
    /// # Safety
    /// The input has those rows, with every tap of these pixels, and the stride is the width's.
    #[inline(always)]
    unsafe fn sums<V: Vector<f32>, const PIXELS: usize, const STRIDE: usize>(
        &self,
        sources: &[(usize, usize)],
        x: usize,
        channel: usize,
    ) -> [[V; 1]; PIXELS] {
        let inputs = self.conv.inputs;
        let first_in_panel = channel - channel % (V::LANES * V::PER_ROW);
        let panel = self.filters.panel(first_in_panel);
        let panel_width =
            (V::LANES * V::PER_ROW).min(self.filters.columns() - first_in_panel).next_multiple_of(V::LANES);
        let filters = panel[channel - first_in_panel..].as_ptr();
        let tap_stride = inputs * panel_width;
        let mut sums = [[V::splat(0.0)]; PIXELS];
        for &(first_tap, first_pixel) in sources {
            let start = self.input[(first_pixel + x * STRIDE) * inputs..].as_ptr();
            for from in 0..inputs {
                let mut columns = Columns { next: start.wrapping_add(from), step: inputs };
                // SAFETY: the panel has a row of whole vectors for each tap of each channel, and the caller vouches for
                // the columns.
                unsafe {
                    let weights = filters.add((first_tap * inputs + from) * panel_width);
                    let weights =
                        [V::load(weights), V::load(weights.add(tap_stride)), V::load(weights.add(2 * tap_stride))];
                    let mut left: V = columns.take();
                    let mut middle: V = if STRIDE == 1 { columns.take() } else { left };
                    unrolled!(pixel in 0..PIXELS => {
                        if STRIDE == 2 {
                            middle = columns.take();
                        }
                        let right: V = columns.take();
                        sums[pixel][0] = add_taps([left, middle, right], weights, sums[pixel][0]);
                        (left, middle) = (if STRIDE == 1 { middle } else { right }, right);
                    });
                    let _ = (left, middle);
                }
            }
        }
        sums
    }
}

#[inline(always)]
fn add_taps<V: Vector<f32>>(inputs: [V; 3], weights: [V; 3], sum: V) -> V {
    inputs[2].mul_add(weights[2], inputs[1].mul_add(weights[1], inputs[0].mul_add(weights[0], sum)))
}

/// One channel of the pixels along a row.
struct Columns {
    next: *const f32,
    step: usize,
}

impl Columns {
    /// # Safety
    /// The row has another pixel.
    #[inline(always)]
    unsafe fn take<V: Vector<f32>>(&mut self) -> V {
        // SAFETY: `next` is this channel of that pixel.
        let value = unsafe { *self.next };
        self.next = self.next.wrapping_add(self.step);
        V::splat(value)
    }
}
