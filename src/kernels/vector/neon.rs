//! NEON registers. There are 32, as with AVX-512, so tiles have the same shape.

use std::arch::aarch64::*;

use super::register::vector;

macro_rules! neon {
    ($name:ident($register:ty; $element:ty, $lanes:expr): $mul_add:ident from $fma:ident,
     $splat:ident, $add:ident, $sub:ident, $mul:ident, $max:ident, $min:ident, $load:ident, $store:ident) => {
        #[inline(always)]
        unsafe fn $mul_add(a: $register, b: $register, c: $register) -> $register {
            // SAFETY: every aarch64 processor that runs Linux has NEON.
            unsafe { $fma(c, a, b) }
        }

        // NEON has no masks, so a part of a vector goes through the stack.
        vector!($name($register; $lanes, 4; crate::isa::with_baseline): $splat, $mul_add, $add, $sub, $mul, $max, $min, $load, $store,
            |at, count, value| {
                let mut lanes: [$element; $lanes] = [0.0; $lanes];
                at.cast::<$element>().copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
                $load(lanes.as_ptr())
            },
            at.cast::<$element>().copy_from_nonoverlapping((&raw const value).cast(), count));
    };
}

neon!(F32x4(float32x4_t; f32, 4): mul_add_f32 from vfmaq_f32,
    vdupq_n_f32, vaddq_f32, vsubq_f32, vmulq_f32, vmaxq_f32, vminq_f32, vld1q_f32, vst1q_f32);
neon!(F64x2(float64x2_t; f64, 2): mul_add_f64 from vfmaq_f64,
    vdupq_n_f64, vaddq_f64, vsubq_f64, vmulq_f64, vmaxq_f64, vminq_f64, vld1q_f64, vst1q_f64);
