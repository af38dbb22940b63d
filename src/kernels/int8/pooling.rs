use mxide_tensor::{DType, Tensor, TensorMut};

use crate::sliding::Sliding;
use crate::{parallel, vectorized};

/// The maximum of each window of NHWC images of u8 or i8.
pub fn max_pool(sliding: &Sliding, input: Tensor, output: &mut TensorMut) {
    // With its top bit flipped, a signed byte is ordered as an unsigned one.
    let flip = if input.dtype == DType::I8 { 0x80 } else { 0 };
    let channels = output.shape[output.shape.len() - 1];
    let row_len = sliding.axes[2].output * channels;
    parallel::for_each_row(output.bytes, row_len, row_len * sliding.tap_count() / 8, |row, output| {
        let sources = sliding.source_rows(row);
        output.fill(flip);
        vectorized!(f32, |_| for (x, peaks) in output.chunks_exact_mut(channels).enumerate() {
            sliding.for_each_source(
                &sources,
                x,
                #[inline(always)]
                |_, pixel| {
                    for (peak, &byte) in peaks.iter_mut().zip(&input.bytes[pixel * channels..]) {
                        *peak = (*peak ^ flip).max(byte ^ flip) ^ flip;
                    }
                },
            );
        });
    });
}
