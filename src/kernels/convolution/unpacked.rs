//! A dense layer or a pointwise convolution that reads its weights where they are, and so keeps no copy of them.

use mxide_tensor::{Float, Result};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use super::direct::row_cost;
use crate::gemm::{FEW_ROWS_BY_COLUMNS, Matrix, PanelLayout, float_kernels, matmul_into};

/// Weights of more bytes come from memory, and waiting for them hides the arithmetic of a few rows.
const CACHED_BYTES: usize = 8 << 20;
/// A copy of more bytes would cost more memory than it is worth.
const MOST_COPIED_BYTES: usize = 48 << 20;

pub struct Unpacked;

impl<T> Packing<T> for Unpacked {
    const HOLDS_WEIGHTS: bool = false;

    fn pack(_: &Convolution, _: &[T]) -> Result<Self> {
        Ok(Self)
    }
}

impl<T: Float> ConvAlgorithm<T> for Unpacked {
    type Weights = Self;

    fn cost(conv: &Convolution) -> Option<Cost> {
        if !conv.is_pointwise() {
            return None;
        }
        let rows = conv.pixels();
        let packed = rows * row_cost(&float_kernels::<T>()[0], 1, conv.inputs, conv.outputs);
        let bytes = conv.weights_len().saturating_mul(size_of::<T>());
        if bytes > MOST_COPIED_BYTES || (bytes > CACHED_BYTES && rows <= 4.0) {
            return Some(0.95 * packed);
        }
        if rows > FEW_ROWS_BY_COLUMNS as f64 {
            // It packs a block at a time, which is quicker than packing all unless that stays in the cache.
            let packing = if bytes > CACHED_BYTES / 2 { 0.5 } else { 0.7 };
            return Some(packed + packing * conv.weights_len() as f64);
        }
        let vectors = conv.inputs.div_ceil(PanelLayout::of::<T>().lanes) as f64;
        Some(rows * conv.outputs as f64 * (0.7 * vectors + 2.5))
    }

    fn run(_: &Self, io: &ConvIo<T>) -> Result<()> {
        let conv = io.conv();
        let data = Matrix::new(io.input(), conv.sliding.output_len(1), conv.inputs);
        let weights = Matrix::new(io.weights().data(), conv.outputs, conv.inputs);
        matmul_into(data, weights.t(), io.output().part(0..io.output().len()))
    }
}
