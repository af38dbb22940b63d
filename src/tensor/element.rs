//! The Rust types behind each [`DType`], and conversions between them.

use std::fmt::{Debug, Display};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{DType, with_element};

/// A type that arrays hold. Conversions truncate and wrap, as C's do.
pub trait Element: Pod + Default + PartialOrd + Debug + Send + Sync {
    const DTYPE: DType;
    fn as_f64(self) -> f64;
    fn as_i64(self) -> i64;
    fn of_f64(value: f64) -> Self;
    fn of_i64(value: i64) -> Self;

    #[inline(always)]
    fn cast<U: Element>(self) -> U {
        if const { matches!((Self::DTYPE, U::DTYPE), (DType::F32, DType::BF16)) } {
            return bytemuck::cast(narrow_to_bf16(bytemuck::cast(self)));
        }
        // Both ways are exact for a small integer, but processors convert 64-bit ones one at a time.
        let is_by_float =
            Self::DTYPE.is_float() || (size_of::<Self>() < 8 && matches!(U::DTYPE, DType::F32 | DType::F64));
        if is_by_float { U::of_f64(self.as_f64()) } else { U::of_i64(self.as_i64()) }
    }
}

/// A type that kernels compute in: f32, f64 or i64.
pub trait Number: Element + Display + num_traits::NumAssign + num_traits::Signed + std::iter::Sum {
    const ZERO: Self;
    const ONE: Self;
    /// Below or equal to every other value; negative infinity where there is one.
    const LOWEST: Self;
    const HIGHEST: Self;
}

/// f32 or f64.
pub trait Float: Number + num_traits::Float + num_traits::FloatConst {}

/// A `bool` that any byte is a valid value of, since files and callers supply the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct Bool(pub u8);

// SAFETY: it has the layout of a `u8`, and zero is a `u8`.
unsafe impl Zeroable for Bool {}
// SAFETY: it has the layout of a `u8`, so it has no padding, and it gives a meaning to all 256 values.
unsafe impl Pod for Bool {}

macro_rules! elements {
    ($($type:ty: $dtype:ident, |$x:ident| $as_f64:expr, $as_i64:expr, $of_f64:expr, $of_i64:expr;)+) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn as_f64(self) -> f64 { let $x = self; $as_f64 }
            #[inline(always)]
            fn as_i64(self) -> i64 { let $x = self; $as_i64 }
            #[inline(always)]
            fn of_f64($x: f64) -> Self { $of_f64 }
            #[inline(always)]
            fn of_i64($x: i64) -> Self { $of_i64 }
        }
    )+};
}

elements! {
    f32: F32, |x| x as f64, x as i64, x as f32, x as f32;
    f64: F64, |x| x, x as i64, x, x as f64;
    f16: F16, |x| x.to_f64(), x.to_f32() as i64, f16::from_f64(x), f16::from_f32(x as f32);
    bf16: BF16, |x| widen(x).into(), widen(x) as i64, bf16::from_f64(x), bf16::from_f32(x as f32);
    u8: U8, |x| x as f64, x as i64, x as i64 as u8, x as u8;
    i8: I8, |x| x as f64, x as i64, x as i64 as i8, x as i8;
    i32: I32, |x| x as f64, x as i64, x as i32, x as i32;
    i64: I64, |x| x as f64, x, x as i64, x;
    Bool: Bool, |x| (x.0 != 0) as u8 as f64, (x.0 != 0) as i64, Bool((x != 0.0) as u8), Bool((x != 0) as u8);
}

macro_rules! numbers {
    ($($type:ty: $lowest:expr, $highest:expr;)+) => {$(
        impl Number for $type {
            const ZERO: Self = 0 as $type;
            const ONE: Self = 1 as $type;
            const LOWEST: Self = $lowest;
            const HIGHEST: Self = $highest;
        }
    )+};
}

numbers! {
    f32: f32::NEG_INFINITY, f32::INFINITY;
    f64: f64::NEG_INFINITY, f64::INFINITY;
    i64: i64::MIN, i64::MAX;
}

impl Float for f32 {}
impl Float for f64 {}

/// The crate's own conversions test for NaN or subnormal numbers, which keeps a loop from being vectorised.
#[inline(always)]
fn widen(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
pub fn narrow_to_bf16(x: f32) -> bf16 {
    let bits = x.to_bits();
    let rounded = if x.is_nan() { bits | 1 << 22 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    bf16::from_bits((rounded >> 16) as u16)
}

/// Converts a run of elements; both sides hold the same number of them.
pub fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) {
    assert_eq!(source.len() / from.size(), target.len() / to.size());
    match (from, to) {
        _ if source.is_empty() => {}
        _ if from == to => target.copy_from_slice(source),
        (DType::F16, DType::F32) => widen_halves(cast_slice(source), cast_slice_mut(target)),
        (DType::F32, DType::F16) => narrow_to_halves(cast_slice(source), cast_slice_mut(target)),
        _ => with_element!(from, S => with_element!(to, T => convert_run::<S, T>(source, target))),
    }
}

/// The crate makes a call for every eight elements, which takes several times as long as they do.
fn widen_halves(source: &[f16], target: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "f16c")]
        fn with_f16c(source: &[[f16; 8]], target: &mut [[f32; 8]]) {
            for (target, &source) in target.iter_mut().zip(source) {
                *target = bytemuck::cast(std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(source)));
            }
        }
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks(), target.as_chunks_mut());
        // SAFETY: the condition above has found the feature.
        unsafe { with_f16c(source, target) };
        return source_rest.convert_to_f32_slice(target_rest);
    }
    source.convert_to_f32_slice(target);
}

/// See [`widen_halves`].
fn narrow_to_halves(source: &[f32], target: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        #[target_feature(enable = "f16c")]
        fn with_f16c(source: &[[f32; 8]], target: &mut [[f16; 8]]) {
            use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
            for (target, &source) in target.iter_mut().zip(source) {
                *target = bytemuck::cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(source)));
            }
        }
        let ((source, source_rest), (target, target_rest)) = (source.as_chunks(), target.as_chunks_mut());
        // SAFETY: the condition above has found the feature.
        unsafe { with_f16c(source, target) };
        return target_rest.convert_from_f32_slice(source_rest);
    }
    target.convert_from_f32_slice(source);
}

fn convert_run<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if const { matches!(S::DTYPE, DType::F32) || matches!(T::DTYPE, DType::F32) } && is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
            convert_each::<S, T>(source, target);
        }
        // SAFETY: the function needs nothing but AVX2, which the condition above has found in this processor.
        return unsafe { with_avx2::<S, T>(source, target) };
    }
    convert_each::<S, T>(source, target);
}

#[inline(always)]
fn convert_each<S: Element, T: Element>(source: &[u8], target: &mut [u8]) {
    for (target, source) in cast_slice_mut::<_, T>(target).iter_mut().zip(cast_slice::<_, S>(source)) {
        *target = source.cast();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_truncate_wrap_and_keep_large_integers() {
        assert_eq!((-2.7f32).cast::<i32>(), -2);
        assert_eq!((-1.0f32).cast::<u8>(), 255);
        assert_eq!(0.25f32.cast::<Bool>(), Bool(1));
        assert_eq!(((1i64 << 53) + 1).cast::<i64>(), (1 << 53) + 1);
        assert_eq!(65520f32.cast::<f16>(), f16::INFINITY);
    }
}
