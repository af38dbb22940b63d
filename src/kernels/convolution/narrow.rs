//! Convolution with few channels and filters that are three wide.
//!
//! A product's tile is then too narrow, or its runs too short, to keep the processor busy. Here the registers hold one
//! vector of channels for many neighbouring pixels, and each input is loaded once for the three taps that read it.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::Result;

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost};
use super::direct::PackedFilters;
use crate::epilogue::Block;
use crate::gemm::{Packed, PanelLayout};
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch, unrolled};

/// The pixels in registers, for a processor with 32 of those and for one with 16.
const MANY_PIXELS: usize = 16;
const FEW_PIXELS: usize = 12;

pub struct Narrow;

impl ConvAlgorithm<f32> for Narrow {
    type Weights = PackedFilters<f32, 1>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let Slide { kernel, dilate, stride, output, .. } = conv.sliding.axes[2];
        let PanelLayout { lanes, width, .. } = PanelLayout::of::<f32>();
        let fits = conv.groups == 1 && kernel == 3 && dilate == 1 && stride <= 2;
        let pixels = if width > 2 * lanes { MANY_PIXELS } else { FEW_PIXELS };
        let computed = conv.sliding.output_rows() as f64 * output.next_multiple_of(pixels) as f64;
        let per_vector = conv.filter_len() as f64 * if stride == 1 { 0.6 } else { 0.66 } + 2.5;
        fits.then(|| computed * conv.outputs.div_ceil(lanes) as f64 * per_vector)
    }

    fn run(filters: &Self::Weights, io: &ConvIo<f32>) -> Result<()> {
        let conv = io.conv();
        let row_cost = conv.sliding.axes[2].output * conv.weights_len() / 16;
        parallel::for_each(parallel::ranges(conv.sliding.output_rows(), row_cost), |rows| {
            dispatch(Rows { io, filters: &filters.groups[0], rows });
        });
        Ok(())
    }
}

/// Some rows of the output.
struct Rows<'a> {
    io: &'a ConvIo<'a, f32>,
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
        let Convolution { sliding, outputs, .. } = *self.io.conv();
        let width = sliding.axes[2];
        for row in self.rows.clone() {
            let sources = &sliding.source_rows(row);
            for x in (0..width.output).step_by(PIXELS) {
                let is_inside =
                    x * width.stride >= width.pad && (x + PIXELS - 1) * width.stride + 3 <= width.input + width.pad;
                let mut block = Block { rows: [0; PIXELS], column: 0, last_lanes: 0 };
                for pixel in 0..PIXELS {
                    block.rows[pixel] = (row * width.output + (x + pixel).min(width.output - 1)) * outputs;
                }
                for channel in (0..outputs).step_by(V::LANES) {
                    (block.column, block.last_lanes) = (channel, V::LANES.min(outputs - channel));
                    // SAFETY: `io` has checked the lengths, `sources` are rows of the input, and each task has its own
                    // rows of the output.
                    unsafe {
                        let sums = match (width.stride, is_inside) {
                            (1, true) => self.sums::<V, PIXELS, 1, true>(sources, x, channel),
                            (1, false) => self.sums::<V, PIXELS, 1, false>(sources, x, channel),
                            (_, true) => self.sums::<V, PIXELS, 2, true>(sources, x, channel),
                            (_, false) => self.sums::<V, PIXELS, 2, false>(sources, x, channel),
                        };
                        self.io.output().store(sums, &block);
                    }
                }
            }
        }
    }

    /// One vector of channels, from `channel` on, for the pixels from `x` on. `sources` has the first tap and the first
    /// pixel of each input row that they read.
    ///
    /// # Safety
    /// The input has those rows, and the stride is the width's. With `IS_INSIDE`, no tap is in the padding.
    #[inline(always)]
    unsafe fn sums<V: Vector<f32>, const PIXELS: usize, const STRIDE: usize, const IS_INSIDE: bool>(
        &self,
        sources: &[(usize, usize)],
        x: usize,
        channel: usize,
    ) -> [[V; 1]; PIXELS] {
        let Convolution { inputs, sliding, .. } = *self.io.conv();
        let width = sliding.axes[2];
        let first_in_panel = channel - channel % (V::LANES * V::PER_ROW);
        let panel = self.filters.panel(first_in_panel);
        let panel_width =
            (V::LANES * V::PER_ROW).min(self.filters.columns() - first_in_panel).next_multiple_of(V::LANES);
        let filters = panel[channel - first_in_panel..].as_ptr();
        let tap_stride = inputs * panel_width;
        let first_column = (x * STRIDE).wrapping_sub(width.pad);
        let mut sums = [[V::splat(0.0)]; PIXELS];
        for &(first_tap, first_pixel) in sources {
            let start =
                self.io.input().as_ptr().wrapping_add(first_pixel.wrapping_add(first_column).wrapping_mul(inputs));
            for from in 0..inputs {
                let mut columns = Columns::<IS_INSIDE> {
                    next: start.wrapping_add(from),
                    step: inputs,
                    column: first_column,
                    len: width.input,
                };
                // SAFETY: the panel has a row of whole vectors for each tap of each channel, and a column is read only if
                // it is inside its row.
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

/// One channel of the pixels along a padded row.
struct Columns<const IS_INSIDE: bool> {
    next: *const f32,
    step: usize,
    /// Wraps around in the padding on the left.
    column: usize,
    len: usize,
}

impl<const IS_INSIDE: bool> Columns<IS_INSIDE> {
    /// # Safety
    /// The row has `len` pixels, and with `IS_INSIDE` this column is one of them.
    #[inline(always)]
    unsafe fn take<V: Vector<f32>>(&mut self) -> V {
        // SAFETY: the column is inside the row, by this test or by the caller's word.
        let value = if IS_INSIDE || self.column < self.len { unsafe { *self.next } } else { 0.0 };
        self.next = self.next.wrapping_add(self.step);
        self.column = self.column.wrapping_add(1);
        V::splat(value)
    }
}
