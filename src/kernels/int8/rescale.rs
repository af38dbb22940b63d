//! Conversions between floats and the levels of integer types, which round to even and saturate.

use std::sync::Mutex;

use bytemuck::cast_slice_mut;
use mxide_tensor::{DType, Tensor, TensorMut, lock};

use crate::{parallel, vectorized};

const TILE: usize = 512;

#[derive(Clone, Copy)]
enum Elements<'a> {
    U8(&'a [u8]),
    I8(&'a [i8]),
    I32(&'a [i32]),
    F32(&'a [f32]),
}

/// A tensor of u8, i8, i32 or f32, times a factor.
#[derive(Clone, Copy)]
pub struct Term<'a>(Elements<'a>, f32);

impl<'a> Term<'a> {
    pub fn new(tensor: Tensor<'a>, factor: f32) -> Self {
        let elements = match tensor.dtype {
            DType::U8 => Elements::U8(tensor.data()),
            DType::I8 => Elements::I8(tensor.data()),
            DType::I32 => Elements::I32(tensor.data()),
            _ => Elements::F32(tensor.data()),
        };
        Self(elements, factor)
    }

    /// Adds the elements from `first` on.
    #[inline(always)]
    pub(super) fn add_to(&self, values: &mut [f32], first: usize) {
        macro_rules! add {
            ($elements:expr, $as_float:expr) => {{
                let elements = &$elements[first..][..values.len()];
                for (value, &element) in values.iter_mut().zip(elements) {
                    *value += $as_float(element) * self.1;
                }
            }};
        }
        match self.0 {
            Elements::U8(elements) => add!(elements, f32::from),
            Elements::I8(elements) => add!(elements, f32::from),
            Elements::I32(elements) => add!(elements, |element| element as f32),
            Elements::F32(elements) => add!(elements, std::convert::identity::<f32>),
        }
    }
}

/// An output's type, and the bounds of its values.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub dtype: DType,
    low: f32,
    high: f32,
}

impl Target {
    pub fn new(dtype: DType, [low, high]: [f32; 2]) -> Self {
        let (least, most) = match dtype {
            DType::U8 => (0.0, 255.0),
            DType::I8 => (-128.0, 127.0),
            _ => (f32::NEG_INFINITY, f32::INFINITY),
        };
        Self { dtype, low: low.max(least).min(most), high: high.min(most).max(least) }
    }

    #[inline(always)]
    fn bound(self, value: f32) -> f32 {
        let value = if value < self.low { self.low } else { value };
        if value > self.high { self.high } else { value }
    }

    #[inline(always)]
    pub fn store(self, values: &[f32], bytes: &mut [u8]) {
        // Adding this leaves the rounded number in the low bits, which vectorises where a cast does not.
        const ROUNDER: f32 = (3 << 22) as f32;
        macro_rules! store {
            ($targets:expr, |$value:ident| $converted:expr) => {
                for (target, &value) in $targets[..values.len()].iter_mut().zip(values) {
                    let $value = self.bound(value);
                    *target = $converted;
                }
            };
        }
        match self.dtype {
            DType::U8 | DType::I8 => store!(bytes, |value| (value + ROUNDER).to_bits() as u8),
            DType::I32 => store!(cast_slice_mut::<_, i32>(bytes), |value| value.round_ties_even() as i32),
            _ => store!(cast_slice_mut::<_, f32>(bytes), |value| value),
        }
    }
}

/// Sets an output of u8, i8, i32 or f32 to the sum of terms of its size, within bounds.
pub fn rescale(terms: &[Term], bounds: [f32; 2], output: &mut TensorMut) {
    let (target, size) = (Target::new(output.dtype, bounds), output.dtype.size());
    parallel::for_rows(output.bytes, size, 1, |first, bytes| {
        vectorized!(f32, |_| for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
            let values = &mut [0.0; TILE][..bytes.len() / size];
            for term in terms {
                term.add_to(values, first + index * TILE);
            }
            target.store(values, bytes);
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
