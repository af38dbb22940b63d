//! Conversions between f32 and the other types that layers read and write. Those to integers round to even and saturate.

use bytemuck::{cast_slice, cast_slice_mut};
use mxide_tensor::{DType, Element, Tensor, bf16, convert, narrow_to_bf16};

use crate::vector::MOST_LANES;

/// Adding this leaves the rounded number in the low bits, which vectorises where a cast does not.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// A tensor of any type but f64 and i64, times a factor.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    bytes: &'a [u8],
    dtype: DType,
    factor: f32,
}

impl<'a> Term<'a> {
    pub fn new(tensor: Tensor<'a>, factor: f32) -> Self {
        Self { bytes: tensor.bytes, dtype: tensor.dtype, factor }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Adds the elements from `first` on.
    #[inline(always)]
    pub(crate) fn add_to(&self, values: &mut [f32], first: usize) {
        let size = self.dtype.size();
        let bytes = &self.bytes[first * size..][..values.len() * size];
        let factor = self.factor;
        macro_rules! add {
            ($type:ty) => {
                pairwise(
                    values,
                    cast_slice::<_, $type>(bytes),
                    #[inline(always)]
                    |value, element| *value += element.cast::<f32>() * factor,
                )
            };
        }
        match self.dtype {
            DType::U8 | DType::Bool => add!(u8),
            DType::I8 => add!(i8),
            DType::I32 => add!(i32),
            DType::BF16 => add!(bf16),
            DType::F32 => add!(f32),
            DType::F16 => {
                let mut widened = [0.0; 4 * MOST_LANES];
                for (values, bytes) in values.chunks_mut(widened.len()).zip(bytes.chunks(widened.len() * size)) {
                    let widened = &mut widened[..values.len()];
                    convert(DType::F16, bytes, DType::F32, cast_slice_mut(widened));
                    pairwise(
                        values,
                        widened,
                        #[inline(always)]
                        |value, term| *value += term * factor,
                    );
                }
            }
            DType::F64 | DType::I64 => unreachable!("f32 cannot hold {}", self.dtype),
        }
    }
}

/// Rows are a few vectors long, for which a loop of unknown length would spend most of its time on its ends.
#[inline(always)]
fn pairwise<A, B: Copy>(targets: &mut [A], sources: &[B], update: impl Fn(&mut A, B)) {
    let (vectors, rest) = targets[..sources.len()].as_chunks_mut::<MOST_LANES>();
    let (source_vectors, source_rest) = sources.as_chunks::<MOST_LANES>();
    for (targets, &sources) in vectors.iter_mut().zip(source_vectors) {
        // Without this, the compiler would vectorise across the vectors.
        let targets = std::hint::black_box(targets);
        for lane in 0..MOST_LANES {
            update(&mut targets[lane], sources[lane]);
        }
    }
    for (target, &source) in rest.iter_mut().zip(source_rest) {
        update(target, source);
    }
}

#[inline(always)]
pub fn to_byte(value: f32) -> u8 {
    (value.clamp(0.0, 255.0) + ROUNDER).to_bits() as u8
}

/// Stores the values as elements of a type. NaN becomes 0 in an integer.
#[inline(always)]
pub(crate) fn store_as(dtype: DType, values: &[f32], bytes: &mut [u8]) {
    macro_rules! store {
        ($type:ty, |$value:ident| $converted:expr) => {
            pairwise(
                cast_slice_mut::<_, $type>(bytes),
                values,
                #[inline(always)]
                |target, $value| *target = $converted,
            )
        };
    }
    match dtype {
        DType::U8 => store!(u8, |value| to_byte(value)),
        DType::I8 => store!(u8, |value| (value.clamp(-128.0, 127.0) + ROUNDER).to_bits() as u8),
        DType::I32 => store!(i32, |value| value.round_ties_even() as i32),
        DType::BF16 => store!(bf16, |value| narrow_to_bf16(value)),
        _ => convert(DType::F32, cast_slice(values), dtype, &mut bytes[..values.len() * dtype.size()]),
    }
}
