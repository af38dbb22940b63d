//! Without VNNI, x86 multiplies bytes in pairs whose sums saturate at 16 bits. That is exact for small data only.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::x86_64::*;

use super::{Data, Job, LANES, MicroKernel, QUAD, Task};
use crate::{Isa, isa};

/// One instruction for 64 products.
#[derive(Clone, Copy)]
pub struct Vnni(__m512i);

impl MicroKernel for Vnni {
    const ROWS: usize = 6;
    const PER_ROW: usize = 4;
    type Left = __m512i;
    type Right = __m512i;

    fn is_supported() -> bool {
        Pairs512::is_supported() && is_x86_feature_detected!("avx512vnni") && isa::limit() != "avx512bw"
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx512vnni")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        _mm512_set1_epi32(i32::from_ne_bytes(quad))
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        _mm512_loadu_si512(quads.as_ptr().cast())
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        Self(_mm512_dpbusd_epi32(self.0, left, right))
    }
}

/// Three instructions for 64 products.
#[derive(Clone, Copy)]
pub struct Pairs512(__m512i);

impl MicroKernel for Pairs512 {
    const ROWS: usize = 6;
    const PER_ROW: usize = 4;
    const DATA: Data = Data::Small;
    type Left = __m512i;
    type Right = __m512i;

    fn is_supported() -> bool {
        Isa::current() == Isa::Avx512 && is_x86_feature_detected!("avx512bw")
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        Vnni::left(quad)
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        Vnni::right(quads)
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        let quads = _mm512_madd_epi16(_mm512_maddubs_epi16(left, right), _mm512_set1_epi16(1));
        Self(_mm512_add_epi32(self.0, quads))
    }
}

/// Three instructions for 32 products.
#[derive(Clone, Copy)]
pub struct Pairs256([__m256i; 2]);

impl MicroKernel for Pairs256 {
    const ROWS: usize = 4;
    const PER_ROW: usize = 1;
    const DATA: Data = Data::Small;
    type Left = __m256i;
    type Right = [__m256i; 2];

    fn is_supported() -> bool {
        Isa::current() >= Isa::Avx2
    }

    #[target_feature(enable = "avx2")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        _mm256_set1_epi32(i32::from_ne_bytes(quad))
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        quads.as_ptr().cast::<Self::Right>().read_unaligned()
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        let ones = _mm256_set1_epi16(1);
        let low = _mm256_madd_epi16(_mm256_maddubs_epi16(left, right[0]), ones);
        let high = _mm256_madd_epi16(_mm256_maddubs_epi16(left, right[1]), ones);
        Self([_mm256_add_epi32(self.0[0], low), _mm256_add_epi32(self.0[1], high)])
    }
}

/// As [`Widened256`].
#[derive(Clone, Copy)]
pub struct Widened512(__m512i);

impl MicroKernel for Widened512 {
    const ROWS: usize = 4;
    const PER_ROW: usize = 4;
    type Left = [__m512i; 2];
    type Right = [__m512i; 2];

    fn is_supported() -> bool {
        Pairs512::is_supported()
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        let bytes = Vnni::left(quad);
        [_mm512_and_si512(bytes, _mm512_set1_epi16(0xff)), _mm512_srli_epi16(bytes, 8)]
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        let bytes = Vnni::right(quads);
        [_mm512_srai_epi16(_mm512_slli_epi16(bytes, 8), 8), _mm512_srai_epi16(bytes, 8)]
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        let even = _mm512_add_epi32(self.0, _mm512_madd_epi16(left[0], right[0]));
        Self(_mm512_add_epi32(even, _mm512_madd_epi16(left[1], right[1])))
    }
}

/// The even and the odd bytes are widened and multiplied apart, at half the speed of [`Pairs256`].
#[derive(Clone, Copy)]
pub struct Widened256([__m256i; 2]);

impl MicroKernel for Widened256 {
    const ROWS: usize = 4;
    const PER_ROW: usize = 1;
    type Left = [__m256i; 2];
    type Right = [[__m256i; 2]; 2];

    fn is_supported() -> bool {
        Pairs256::is_supported()
    }

    #[target_feature(enable = "avx2")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        let bytes = Pairs256::left(quad);
        [_mm256_and_si256(bytes, _mm256_set1_epi16(0xff)), _mm256_srli_epi16(bytes, 8)]
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        let [low, high] = Pairs256::right(quads);
        [widen_signed(low), widen_signed(high)]
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        Self([add_pairs(self.0[0], left, right[0]), add_pairs(self.0[1], left, right[1])])
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn widen_signed(bytes: __m256i) -> [__m256i; 2] {
    [_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)]
}

#[target_feature(enable = "avx2")]
#[inline]
fn add_pairs(sums: __m256i, x: [__m256i; 2], w: [__m256i; 2]) -> __m256i {
    _mm256_add_epi32(_mm256_add_epi32(sums, _mm256_madd_epi16(x[0], w[0])), _mm256_madd_epi16(x[1], w[1]))
}
