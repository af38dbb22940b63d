//! Convolution in groups that are narrower than a vector, as ResNeXt has them.
//!
//! A product for each group would leave most lanes empty. Here a vector holds several groups. Channel `c` reaches the
//! outputs `c ^ 0`, `c ^ 1` and so on, so there is one depthwise sum for each of those distances, and the lanes change
//! places only once, when the sums are added up. No group's values meet another's.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::{Result, Scratch};

use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use super::{Convolution, PaddedInput};
use crate::epilogue::Block;
use crate::gemm::PanelLayout;
use crate::parallel;
use crate::vector::{Vector, VectorKernel, dispatch, from_lanes, lanes_of};

/// The weights, as `[vector of channels][tap][distance][lane]`.
pub struct SmallGroups(Scratch<f32>);

impl Packing<f32> for SmallGroups {
    fn pack(conv: &Convolution, weights: &[f32]) -> Result<Self> {
        let (size, taps, lanes) = (conv.group_size().0, conv.sliding.tap_count(), PanelLayout::of::<f32>().lanes);
        let mut packed = Scratch::zeroed(conv.outputs.next_multiple_of(lanes) * conv.filter_len())?;
        parallel::for_each_row(&mut packed, lanes, lanes, |row, packed| {
            let (vector, tap, distance) = (row / size / taps, row / size % taps, row % size);
            for (input, packed) in (vector * lanes..conv.inputs).zip(packed) {
                *packed = weights[((input ^ distance) * size + input % size) * taps + tap];
            }
        });
        Ok(Self(packed))
    }
}

impl ConvAlgorithm<f32> for SmallGroups {
    type Weights = Self;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let (size, outputs) = conv.group_size();
        let lanes = PanelLayout::of::<f32>().lanes;
        let fits = conv.groups > 1 && size == outputs && matches!(size, 2 | 4 | 8) && size <= lanes;
        let per_vector = 0.65 * conv.filter_len() as f64 + 2.0 * size as f64;
        fits.then(|| conv.pixels() * conv.outputs.div_ceil(lanes) as f64 * per_vector)
    }

    fn run(weights: &Self, io: &ConvIo<f32>) -> Result<()> {
        let Convolution { sliding, inputs: channels, .. } = *io.conv();
        let input = PaddedInput::for_taps(io.input(), &sliding, channels)?;
        let taps = input.runs(&sliding, 1)?;
        let mut first_pixels = sliding.axes.map(|axis| (0, axis.output, axis.stride));
        first_pixels[2].1 = 1;
        let starts = input.grid(sliding.batch, first_pixels)?;
        let row_cost = sliding.axes[2].output * io.conv().weights_len() / 16;
        parallel::for_each(parallel::ranges(starts.len(), row_cost), |rows| {
            dispatch(Rows { io, input: input.data(), weights: &weights.0, taps: &taps, starts: &starts, rows });
        });
        Ok(())
    }
}

/// Some rows of the output.
struct Rows<'a> {
    io: &'a ConvIo<'a, f32>,
    /// Padded, with where each tap is in a window, and where each row's first window is.
    input: &'a [f32],
    taps: &'a [usize],
    starts: &'a [usize],
    weights: &'a [f32],
    rows: Range<usize>,
}

impl VectorKernel<f32> for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<f32>>(self) {
        match self.io.conv().group_size().0 {
            2 => self.in_blocks::<V, 2, 4>(),
            4 if const { V::PER_ROW > 2 } => self.in_blocks::<V, 4, 4>(),
            4 => self.in_blocks::<V, 4, 2>(),
            _ if const { V::PER_ROW > 2 } => self.in_blocks::<V, 8, 3>(),
            _ => self.in_blocks::<V, 8, 1>(),
        }
    }
}

impl Rows<'_> {
    /// For groups of `SIZE` channels.
    #[inline(always)]
    fn in_blocks<V: Vector<f32>, const SIZE: usize, const PIXELS: usize>(&self) {
        let Convolution { sliding, inputs: channels, .. } = *self.io.conv();
        let width = sliding.axes[2].output;
        let step = sliding.axes[2].stride * channels;
        let reach = self.taps[self.taps.len() - 1] + (width - 1) * step + channels;
        for row in self.rows.clone() {
            let input = self.input[self.starts[row]..][..reach].as_ptr();
            for channel in (0..channels).step_by(V::LANES) {
                let lanes = V::LANES.min(channels - channel);
                let vector_len = self.taps.len() * SIZE * V::LANES;
                let weights = &self.weights[channel / V::LANES * vector_len..][..vector_len];
                for x in (0..width).step_by(PIXELS) {
                    // The last block repeats its last pixel.
                    let pixels: [_; PIXELS] = std::array::from_fn(|pixel| (x + pixel).min(width - 1));
                    let mut sums = [[V::splat(0.0); SIZE]; PIXELS];
                    // SAFETY: the input reaches to the last tap of the last pixel, the weights have `SIZE` vectors for
                    // each tap, and each task has its own rows of the output.
                    unsafe {
                        for (&tap, weights) in self.taps.iter().zip(weights.chunks_exact(SIZE * V::LANES)) {
                            let mut values = [V::splat(0.0); PIXELS];
                            for pixel in 0..PIXELS {
                                values[pixel] = V::load_first(input.add(pixels[pixel] * step + tap + channel), lanes);
                            }
                            for distance in 0..SIZE {
                                let weight = V::load(weights.as_ptr().add(distance * V::LANES));
                                for pixel in 0..PIXELS {
                                    sums[pixel][distance] = values[pixel].mul_add(weight, sums[pixel][distance]);
                                }
                            }
                        }
                        let mut totals = [[V::splat(0.0)]; PIXELS];
                        for pixel in 0..PIXELS {
                            totals[pixel][0] = gathered(sums[pixel]);
                        }
                        let rows = pixels.map(|pixel| (row * width + pixel) * channels);
                        self.io.output().store(totals, &Block { rows, column: channel, last_lanes: lanes });
                    }
                }
            }
        }
    }
}

/// Lane `l` of the result is the sum over `d` of lane `l ^ d` of `sums[d]`.
#[inline(always)]
fn gathered<V: Vector<f32>, const SIZE: usize>(sums: [V; SIZE]) -> V {
    let mut sums = sums;
    for half in (0..4).filter(|half| half + 4 < SIZE) {
        sums[half] = sums[half].add(exchanged::<V, 4>(sums[half + 4]));
    }
    for half in (0..2).filter(|half| half + 2 < SIZE) {
        sums[half] = sums[half].add(exchanged::<V, 2>(sums[half + 2]));
    }
    sums[0].add(exchanged::<V, 1>(sums[1]))
}

#[inline(always)]
fn exchanged<V: Vector<f32>, const DISTANCE: usize>(vector: V) -> V {
    let lanes = lanes_of(vector);
    from_lanes(
        #[inline(always)]
        |lane| lanes[lane ^ DISTANCE],
    )
}
