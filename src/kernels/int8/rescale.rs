//! Rescales whole arrays of quantized values.

use std::sync::Mutex;

use mxide_tensor::{Tensor, TensorMut, lock};

use crate::epilogue::{Term, store_as};
use crate::{parallel, vectorized};

const TILE: usize = 512;

/// Sets an output of u8, i8, i32 or f32 to the sum of terms of its size, within bounds.
pub fn rescale(terms: &[Term], [low, high]: [f32; 2], output: &mut TensorMut) {
    let dtype = output.dtype;
    let size = dtype.size();
    parallel::for_rows(output.bytes, size, 1, |first, bytes| {
        vectorized!(f32, |_| for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
            let values = &mut [0.0; TILE][..bytes.len() / size];
            for term in terms {
                term.add_to(values, first + index * TILE);
            }
            for value in values.iter_mut() {
                let raised = if *value < low { low } else { *value };
                *value = if raised > high { high } else { raised };
            }
            store_as(dtype, values, bytes);
        });
    });
}

/// The least and the greatest element, apart from NaN; zeros if there is none.
pub fn extremes(tensor: Tensor) -> [f32; 2] {
    const WIDTH: usize = 64;
    let (term, all) = (Term::new(tensor, 1.0), Mutex::new([f32::INFINITY, f32::NEG_INFINITY]));
    parallel::for_each(parallel::ranges(tensor.shape.size(), 1), |range| {
        let (mut lows, mut highs) = ([f32::INFINITY; WIDTH], [f32::NEG_INFINITY; WIDTH]);
        vectorized!(f32, |_| for first in range.clone().step_by(WIDTH) {
            let values = &mut [0.0; WIDTH][..WIDTH.min(range.end - first)];
            term.add_to(values, first);
            for ((low, high), &value) in lows.iter_mut().zip(&mut highs).zip(&*values) {
                *low = if value < *low { value } else { *low };
                *high = if value > *high { value } else { *high };
            }
        });
        let mut all = lock(&all);
        *all = [lows.into_iter().fold(all[0], f32::min), highs.into_iter().fold(all[1], f32::max)];
    });
    let [low, high] = *lock(&all);
    if low <= high { [low, high] } else { [0.0; 2] }
}
