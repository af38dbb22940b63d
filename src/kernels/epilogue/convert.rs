//! Conversions between f32 and the other types that layers read and write. Those to integers round to even and saturate.

use bytemuck::{cast_slice, cast_slice_mut};
use mxide_tensor::{DType, Element, Float, Tensor, bf16, convert, f16, narrow_to_bf16};

use crate::vector::Vector;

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

    pub(super) fn is_of_bytes(&self) -> bool {
        byte_range(self.dtype).is_some()
    }

    /// Adds `count` elements from `first` on.
    ///
    /// # Safety
    /// It [is of bytes](Self::is_of_bytes) and has those, which are no more than a vector.
    #[inline(always)]
    pub(super) unsafe fn add_bytes_to<T: Float, V: Vector<T>>(&self, values: V, first: usize, count: usize) -> V {
        // Flipping the top bit of a signed byte makes it an unsigned one that is 128 more.
        let flip = if self.dtype == DType::I8 { 0x80 } else { 0 };
        // SAFETY: the caller vouches for these bytes.
        let raised = unsafe { V::load_bytes(self.bytes.as_ptr().add(first), count, flip) };
        values.add(raised.sub(V::splat(flip.cast())).mul(V::splat(self.factor.cast())))
    }

    /// Adds the elements from `first` on.
    #[inline(always)]
    pub(crate) fn add_to(&self, values: &mut [f32], first: usize) {
        let size = self.dtype.size();
        let bytes = &self.bytes[first * size..][..values.len() * size];
        macro_rules! add {
            ($type:ty) => {
                for (value, element) in values.iter_mut().zip(cast_slice::<_, $type>(bytes)) {
                    *value += element.cast::<f32>() * self.factor;
                }
            };
        }
        match self.dtype {
            DType::U8 | DType::Bool => add!(u8),
            DType::I8 => add!(i8),
            DType::I32 => add!(i32),
            DType::BF16 => add!(bf16),
            DType::F32 => add!(f32),
            DType::F16 => add!(f16),
            DType::F64 | DType::I64 => unreachable!("f32 cannot hold {}", self.dtype),
        }
    }
}

/// The least and the greatest value of a type of bytes.
#[inline(always)]
pub(super) fn byte_range(dtype: DType) -> Option<[f32; 2]> {
    match dtype {
        DType::U8 => Some([0.0, 255.0]),
        DType::I8 => Some([-128.0, 127.0]),
        _ => None,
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
            for (target, &$value) in cast_slice_mut::<_, $type>(bytes)[..values.len()].iter_mut().zip(values) {
                *target = $converted;
            }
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
