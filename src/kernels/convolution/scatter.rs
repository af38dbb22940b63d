//! A transposed convolution that adds each pixel's share to all the results that it reaches. It suits kernels so large
//! that most taps of a phase would read zeros.

use mxide_tensor::{Float, Result, Scratch};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost};
use super::direct::row_cost;
use super::unpacked::Unpacked;
use crate::epilogue::Epilogue;
use crate::gemm::{Matrix, float_kernels, matmul};

/// The shares that are held at once.
const MOST_SHARES: usize = 1 << 22;

pub struct Scatter;

impl<T: Float> ConvAlgorithm<T> for Scatter {
    type Weights = Unpacked;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let len = conv.filter_len();
        let per_pixel = row_cost(&float_kernels::<T>()[0], 1, conv.group_size().1, len) + 2.0 * len as f64;
        let per_pixel = per_pixel + 6.0 * conv.sliding.tap_count() as f64;
        let finishing = conv.sliding.input_len(conv.inputs + 16) as f64;
        Some(conv.pixels() * conv.groups as f64 * per_pixel + 0.3 * conv.weights_len() as f64 + finishing)
    }

    fn run(_: &Unpacked, io: &ConvIo<T>) -> Result<()> {
        let conv = io.conv();
        let sliding = &conv.sliding;
        let (inputs, outputs) = conv.group_size();
        let (len, taps) = (conv.filter_len(), sliding.tap_count());
        let width = sliding.axes[2].output;
        let pixels = sliding.output_len(1);
        let block = (MOST_SHARES / len).clamp(1, pixels.max(1));
        let mut shares = Scratch::new(block * len)?;
        let mut results = Scratch::<T>::zeroed(io.output().len())?;
        for (group, filters) in io.weights().data::<T>().chunks(outputs * len).enumerate() {
            for first in (0..pixels).step_by(block) {
                let count = block.min(pixels - first);
                let images = Matrix::strided(
                    &io.input()[first * conv.outputs + group * outputs..],
                    count,
                    outputs,
                    conv.outputs,
                );
                let shares = &mut shares[..count * len];
                matmul(images, Matrix::new(filters, outputs, len), shares, &Epilogue::default())?;
                let (results, mut sources) = (&mut results[..], sliding.source_rows(first / width));
                for (pixel, shares) in (first..).zip(shares.chunks(len)) {
                    if pixel % width == 0 {
                        sources = sliding.source_rows(pixel / width);
                    }
                    sliding.for_each_source(&sources, pixel % width, |tap, result| {
                        let sums = &mut results[result * conv.inputs + group * inputs..][..inputs];
                        sums.iter_mut().zip(shares[tap..].iter().step_by(taps)).for_each(|(sum, &share)| *sum += share);
                    });
                }
            }
        }
        for (pixel, sums) in results.chunks(conv.inputs).enumerate() {
            // SAFETY: `io` alone has the output.
            unsafe { io.output().store_row(sums, pixel * conv.inputs, 0) };
        }
        Ok(())
    }
}
