//! NEON's dot product, which wants both factors signed.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::aarch64::*;

use super::MatMulKernel;
use crate::Isa;
use crate::vector::neon::F32x4;

/// One instruction for 16 products.
pub struct Dot;

// SAFETY: `is_supported` finds the features that it enables, and it reads a quad, or one for each lane.
unsafe impl MatMulKernel for Dot {
    type Lhs = u8;
    type Rhs = i8;
    type Float = f32;
    type Vector = F32x4;
    type Acc = int32x4_t;
    type Left = int8x16_t;
    type Right = int8x16_t;

    const MR: usize = 6;
    const REGISTERS: usize = 4;
    const K_STEP: usize = 4;
    const HAS_INTEGER_SUMS: bool = true;
    const LOWERS_BY: i32 = 128;

    fn is_supported() -> bool {
        Isa::current() == Isa::Neon && std::arch::is_aarch64_feature_detected!("dotprod")
    }

    #[target_feature(enable = "dotprod")]
    unsafe fn with_features(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn zero() -> Self::Acc {
        vdupq_n_s32(0)
    }

    #[inline(always)]
    unsafe fn broadcast(lhs: *const u8) -> Self::Left {
        vreinterpretq_s8_u32(veorq_u32(vdupq_n_u32(lhs.cast::<u32>().read_unaligned()), vdupq_n_u32(0x8080_8080)))
    }

    #[inline(always)]
    unsafe fn load(rhs: *const i8) -> Self::Right {
        vld1q_s8(rhs)
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: Self::Acc, left: Self::Left, right: Self::Right) -> Self::Acc {
        dot(sums, left, right)
    }

    #[inline(always)]
    unsafe fn to_vector(sums: &[Self::Acc]) -> Self::Vector {
        F32x4(vcvtq_f32_s32(sums[0]))
    }
}

/// Stable Rust has no intrinsic for it.
#[target_feature(enable = "dotprod")]
#[inline]
unsafe fn dot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    std::arch::asm!(
        "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
        sums = inout(vreg) sums,
        a = in(vreg) a,
        b = in(vreg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sums
}
