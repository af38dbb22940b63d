//! Products of pairs of bfloat16, summed in f32.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is plain reads or intrinsics, under the trait's contract")]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use mxide_tensor::bf16;

use super::MatMulKernel;
#[cfg(target_arch = "x86_64")]
use crate::vector::x86::F32x16;

/// One instruction for 32 products. It takes subnormal numbers for 0.
#[cfg(target_arch = "x86_64")]
pub struct Dot512;

// SAFETY: `is_supported` finds the features that it enables, and it reads a pair, or one for each lane.
#[cfg(target_arch = "x86_64")]
unsafe impl MatMulKernel for Dot512 {
    type Lhs = bf16;
    type Rhs = bf16;
    type Float = f32;
    type Vector = F32x16;
    type Acc = __m512;
    type Left = __m512bh;
    type Right = __m512bh;

    const MR: usize = 6;
    const REGISTERS: usize = 4;
    const K_STEP: usize = 2;
    const LATENCY: f64 = 6.5;

    fn is_supported() -> bool {
        super::integer_x86::Vnni::is_supported() && is_x86_feature_detected!("avx512bf16")
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx512bf16,avx2,fma")]
    unsafe fn with_features(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn zero() -> __m512 {
        _mm512_setzero_ps()
    }

    #[inline(always)]
    unsafe fn broadcast(lhs: *const bf16) -> __m512bh {
        std::mem::transmute(_mm512_set1_epi32(lhs.cast::<i32>().read_unaligned()))
    }

    #[inline(always)]
    unsafe fn load(rhs: *const bf16) -> __m512bh {
        rhs.cast::<__m512bh>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: __m512, left: __m512bh, right: __m512bh) -> __m512 {
        _mm512_dpbf16_ps(sums, left, right)
    }

    #[inline(always)]
    unsafe fn to_vector(sums: &[__m512]) -> F32x16 {
        F32x16(sums[0])
    }
}

/// For any processor. It is slower than f32, so only tests choose it.
pub struct Portable;

// SAFETY: it needs no features, and it reads a pair, or one for each lane.
unsafe impl MatMulKernel for Portable {
    type Lhs = bf16;
    type Rhs = bf16;
    type Float = f32;
    type Vector = [f32; 4];
    type Acc = [f32; 4];
    type Left = [f32; 2];
    type Right = [[f32; 2]; 4];

    const MR: usize = 4;
    const REGISTERS: usize = 1;
    const K_STEP: usize = 2;
    const STEP_COST: f64 = 64.0;

    fn is_supported() -> bool {
        true
    }

    #[inline(always)]
    unsafe fn with_features(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn zero() -> Self::Acc {
        [0.0; 4]
    }

    unsafe fn broadcast(lhs: *const bf16) -> Self::Left {
        lhs.cast::<[bf16; 2]>().read().map(bf16::to_f32)
    }

    unsafe fn load(rhs: *const bf16) -> Self::Right {
        std::array::from_fn(|lane| Self::broadcast(rhs.add(2 * lane)))
    }

    unsafe fn multiply_add(sums: Self::Acc, left: Self::Left, right: Self::Right) -> Self::Acc {
        std::array::from_fn(|lane| sums[lane] + left[0] * right[lane][0] + left[1] * right[lane][1])
    }

    #[inline(always)]
    unsafe fn to_vector(sums: &[Self::Acc]) -> Self::Vector {
        sums[0]
    }
}
