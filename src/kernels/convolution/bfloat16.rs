//! Direct convolution of operands that are rounded to bfloat16. Unlike integers, those need no scales, so each input is
//! converted once and its patches are read where they lie.

use bytemuck::cast_slice_mut;
use mxide_tensor::{DType, Result, Scratch, bf16};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use super::direct::for_each_piece;
use super::patches::{InputPatches, pack_filters};
use crate::epilogue::store_as;
use crate::gemm::{Kernel, Packed, Product, bfloat16_kernels};
use crate::{Precision, parallel, vectorized};

/// What a layer must save, in cycles, to be worth the loss of accuracy.
const LEAST_SAVING: f64 = 5_000.0;

pub struct Bfloat16(Packed<bf16>);

fn kernel() -> &'static Kernel<bf16, bf16, f32> {
    &bfloat16_kernels()[0]
}

fn rounded(values: &[f32]) -> Result<Scratch<bf16>> {
    let mut rounded = Scratch::<bf16>::new(values.len())?;
    parallel::for_rows(&mut rounded, 1, 1, |first, part| {
        vectorized!(f32, |_| store_as(DType::BF16, &values[first..][..part.len()], cast_slice_mut(part)));
    });
    Ok(rounded)
}

impl Packing<f32> for Bfloat16 {
    fn pack(conv: &Convolution, weights: &[f32]) -> Result<Self> {
        pack_filters(conv, &rounded(weights)?, kernel().layout).map(Self)
    }
}

impl ConvAlgorithm<f32> for Bfloat16 {
    type Weights = Self;

    const PRECISION: Precision = Precision::Bfloat16;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let layout = kernel().layout;
        if conv.groups > 1 || !kernel().takes_runs_of(conv.run_taps() * conv.inputs) {
            return None;
        }
        // Untimed on Intel's processors, which are taken to multiply these no faster than f32.
        let slowness = if crate::isa::is_intel() { 2.0 } else { 1.0 };
        let products = slowness * kernel().cycles(conv.outputs) * conv.filter_len() as f64;
        let runs = conv.sliding.tap_count() / conv.run_taps();
        let panels = conv.outputs.div_ceil(layout.width) as f64;
        let finishing = panels * (0.5 * runs as f64 + 6.0) + 2.5 * conv.outputs.div_ceil(layout.lanes) as f64;
        let rounding = 0.2 * conv.sliding.input_len(conv.inputs) as f64;
        Some(conv.pixels() * (products + finishing) + rounding + LEAST_SAVING - conv.fetching_saved(size_of::<bf16>()))
    }

    fn run(filters: &Self, io: &ConvIo<f32>) -> Result<()> {
        for_each_piece(io, |conv, input, output| {
            let input = rounded(input)?;
            let patches = InputPatches::new(conv, &input)?;
            // SAFETY: the rows are dense, and each piece has its own part of the output.
            unsafe { Product::new(patches.of_group(0), &filters.0, &output).run(kernel()) };
            Ok(())
        })
    }
}
