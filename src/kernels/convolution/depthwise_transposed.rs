//! The transpose of a convolution with one filter for each channel.

use std::ops::Range;

use mxide_tensor::{Float, Result};
use smallvec::SmallVec;

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost};
use super::depthwise::{DepthwiseWeights, PIXELS, vectors};
use crate::epilogue::Block;
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch, unrolled};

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
