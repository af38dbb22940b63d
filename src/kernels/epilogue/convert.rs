//! Conversions between f32 and the other types that layers read and write. Those to integers round to even and saturate.

use bytemuck::{cast_slice, cast_slice_mut};
use mxide_tensor::{DType, Tensor, convert};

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
        macro_rules! add {
            ($type:ty, |$element:ident| $as_float:expr) => {
                for (value, &$element) in values.iter_mut().zip(cast_slice::<_, $type>(bytes)) {
                    *value += $as_float * self.factor;
                }
            };
        }
        match self.dtype {
            DType::U8 | DType::Bool => add!(u8, |element| f32::from(element)),
            DType::I8 => add!(i8, |element| f32::from(element)),
            DType::I32 => add!(i32, |element| element as f32),
            DType::BF16 => add!(u16, |bits| f32::from_bits(u32::from(bits) << 16)),
            DType::F16 => add!(mxide_tensor::f16, |element| element.to_f32()),
            DType::F32 => add!(f32, |element| element),
            DType::F64 | DType::I64 => unreachable!("f32 cannot hold {}", self.dtype),
        }
    }
}

/// Stores the values as elements of a type. NaN becomes 0 in an integer.
#[inline(always)]
pub(crate) fn store_as(dtype: DType, values: &[f32], bytes: &mut [u8]) {
    // Adding this leaves the rounded number in the low bits, which vectorises where a cast does not.
    const ROUNDER: f32 = (3 << 22) as f32;
    macro_rules! store {
        ($type:ty, |$value:ident| $converted:expr) => {
            for (target, &$value) in cast_slice_mut::<_, $type>(bytes)[..values.len()].iter_mut().zip(values) {
                *target = $converted;
            }
        };
    }
    match dtype {
        DType::U8 => store!(u8, |value| (value.clamp(0.0, 255.0) + ROUNDER).to_bits() as u8),
        DType::I8 => store!(u8, |value| (value.clamp(-128.0, 127.0) + ROUNDER).to_bits() as u8),
        DType::I32 => store!(i32, |value| value.round_ties_even() as i32),
        DType::BF16 => store!(u16, |value| {
            let bits = value.to_bits();
            let rounded = if value.is_nan() { bits | 1 << 22 } else { bits + 0x7fff + (bits >> 16 & 1) };
            (rounded >> 16) as u16
        }),
        _ => convert(DType::F32, cast_slice(values), dtype, &mut bytes[..values.len() * dtype.size()]),
    }
}
