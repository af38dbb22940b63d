//! Products of bytes, and of 16-bit words, on x86.
//!
//! Without VNNI, it multiplies bytes in pairs whose sums saturate at 16 bits. That is exact for small data only.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::x86_64::*;

use super::{Domain, MatMulKernel};
use crate::vector::x86::{F32x8, F32x16};
use crate::{Isa, isa};

/// The compiler would regroup plain sums across the steps of an unrolled loop, and then run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_in_turn(sums: __m256i, terms: __m256i) -> __m256i {
    let mut sums = _mm256_add_epi32(sums, terms);
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

/// A kernel of integers, from its types, its tile, and its steps as closures would have them.
macro_rules! kernel {
    (
        $(#[$doc:meta])* $name:ident($left_type:ty, $right_type:ty): $vector:ident of $register:ty, by $operand:ty, $convert:ident;
        rows: $rows:expr, registers: $registers:expr, domain: $domain:expr, cost: $cost:expr;
        if $is_supported:expr, with $features:literal;
        broadcast: |$lhs:ident| $broadcast:expr;
        load: |$rhs:ident| $load:expr;
        multiply_add: |$sums:ident, $left:ident, $right:ident| $multiply_add:expr;
    ) => {
        $(#[$doc])*
        pub struct $name;

        // SAFETY: `is_supported` finds the features that it enables, and it reads four bytes, or as many for each lane.
        unsafe impl MatMulKernel for $name {
            type Lhs = $left_type;
            type Rhs = $right_type;
            type Float = f32;
            type Vector = $vector;
            type Acc = $register;
            type Left = $operand;
            type Right = $operand;

            const MR: usize = $rows;
            const REGISTERS: usize = $registers;
            const K_STEP: usize = 4 / size_of::<$left_type>();
            const DOMAIN: Domain = $domain;
            const STEP_COST: f64 = $cost;
            const HAS_INTEGER_SUMS: bool = true;

            fn is_supported() -> bool {
                $is_supported
            }

            #[target_feature(enable = $features)]
            unsafe fn with_features(body: impl FnOnce()) {
                body();
            }

            #[inline(always)]
            unsafe fn zero() -> Self::Acc {
                std::mem::zeroed()
            }

            #[inline(always)]
            unsafe fn broadcast($lhs: *const $left_type) -> Self::Left {
                $broadcast
            }

            #[inline(always)]
            unsafe fn load($rhs: *const $right_type) -> Self::Right {
                $load
            }

            #[inline(always)]
            unsafe fn multiply_add($sums: Self::Acc, $left: Self::Left, $right: Self::Right) -> Self::Acc {
                $multiply_add
            }

            #[inline(always)]
            unsafe fn to_vector(sums: &[Self::Acc]) -> Self::Vector {
                $vector($convert(sums[0]))
            }
        }
    };
}

kernel! {
    /// One instruction for 64 products.
    Vnni(u8, i8): F32x16 of __m512i, by __m512i, _mm512_cvtepi32_ps;
    rows: 6, registers: 4, domain: Domain::Any, cost: 1.0;
    if Pairs512::is_supported() && is_x86_feature_detected!("avx512vnni") && isa::limit() != "avx512bw",
        with "avx512f,avx512dq,avx512vl,avx512bw,avx512vnni,avx2,fma";
    broadcast: |lhs| _mm512_set1_epi32(lhs.cast::<i32>().read_unaligned());
    load: |rhs| _mm512_loadu_si512(rhs.cast());
    multiply_add: |sums, left, right| _mm512_dpbusd_epi32(sums, left, right);
}

kernel! {
    /// Three instructions for 64 products.
    Pairs512(u8, i8): F32x16 of __m512i, by __m512i, _mm512_cvtepi32_ps;
    rows: 6, registers: 4, domain: Domain::SmallBytes, cost: 2.0;
    if Isa::current() == Isa::Avx512,
        with "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma";
    broadcast: |lhs| Vnni::broadcast(lhs);
    load: |rhs| Vnni::load(rhs);
    multiply_add: |sums, left, right| {
        _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(left, right), _mm512_set1_epi16(1)))
    };
}

kernel! {
    /// The even and the odd bytes are widened and multiplied apart, at half the speed of [`Pairs512`].
    Widened512(u8, i8): F32x16 of __m512i, by [__m512i; 2], _mm512_cvtepi32_ps;
    rows: 4, registers: 4, domain: Domain::Any, cost: 3.0;
    if Pairs512::is_supported(), with "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma";
    broadcast: |lhs| {
        let bytes = Vnni::broadcast(lhs);
        [_mm512_and_si512(bytes, _mm512_set1_epi16(0xff)), _mm512_srli_epi16(bytes, 8)]
    };
    load: |rhs| {
        let bytes = Vnni::load(rhs);
        [_mm512_srai_epi16(_mm512_slli_epi16(bytes, 8), 8), _mm512_srai_epi16(bytes, 8)]
    };
    multiply_add: |sums, left, right| {
        let even = _mm512_add_epi32(sums, _mm512_madd_epi16(left[0], right[0]));
        _mm512_add_epi32(even, _mm512_madd_epi16(left[1], right[1]))
    };
}

kernel! {
    /// Three instructions for 32 products.
    Pairs256(u8, i8): F32x8 of __m256i, by __m256i, _mm256_cvtepi32_ps;
    rows: 4, registers: 2, domain: Domain::SmallBytes, cost: 2.0;
    if Isa::current() >= Isa::Avx2, with "avx2,fma";
    broadcast: |lhs| _mm256_set1_epi32(lhs.cast::<i32>().read_unaligned());
    load: |rhs| _mm256_loadu_si256(rhs.cast());
    multiply_add: |sums, left, right| {
        add_in_turn(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(left, right), _mm256_set1_epi16(1)))
    };
}

kernel! {
    /// As [`Widened512`].
    Widened256(u8, i8): F32x8 of __m256i, by [__m256i; 2], _mm256_cvtepi32_ps;
    rows: 4, registers: 2, domain: Domain::Any, cost: 3.0;
    if Pairs256::is_supported(), with "avx2,fma";
    broadcast: |lhs| {
        let bytes = Pairs256::broadcast(lhs);
        [_mm256_and_si256(bytes, _mm256_set1_epi16(0xff)), _mm256_srli_epi16(bytes, 8)]
    };
    load: |rhs| {
        let bytes = Pairs256::load(rhs);
        [_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)]
    };
    multiply_add: |sums, left, right| {
        let even = add_in_turn(sums, _mm256_madd_epi16(left[0], right[0]));
        add_in_turn(even, _mm256_madd_epi16(left[1], right[1]))
    };
}

kernel! {
    /// One instruction for 32 products.
    WordsVnni(i16, i16): F32x16 of __m512i, by __m512i, _mm512_cvtepi32_ps;
    rows: 6, registers: 4, domain: Domain::Any, cost: 1.0;
    if Vnni::is_supported(), with "avx512f,avx512dq,avx512vl,avx512bw,avx512vnni,avx2,fma";
    broadcast: |lhs| Vnni::broadcast(lhs.cast());
    load: |rhs| Vnni::load(rhs.cast());
    multiply_add: |sums, left, right| _mm512_dpwssd_epi32(sums, left, right);
}

kernel! {
    /// Two instructions for 16 products.
    Words256(i16, i16): F32x8 of __m256i, by __m256i, _mm256_cvtepi32_ps;
    rows: 6, registers: 2, domain: Domain::Any, cost: 1.3;
    if Pairs256::is_supported(), with "avx2,fma";
    broadcast: |lhs| Pairs256::broadcast(lhs.cast());
    load: |rhs| Pairs256::load(rhs.cast());
    multiply_add: |sums, left, right| add_in_turn(sums, _mm256_madd_epi16(left, right));
}
