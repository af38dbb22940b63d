//! AVX2 and AVX-512 registers.

use std::arch::x86_64::*;

use super::register::vector;
use crate::isa::{with_avx2, with_avx512};

/// A mask of the first `count` 32-bit lanes.
#[inline(always)]
unsafe fn first_words(count: usize) -> __m256i {
    // SAFETY: the caller has AVX2.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

vector!(F32x16(__m512; 16, 4; with_avx512):
    _mm512_set1_ps, _mm512_fmadd_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps,
    _mm512_max_ps, _mm512_min_ps, _mm512_loadu_ps, _mm512_storeu_ps,
    |at, count, value| _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, at.cast()),
    _mm512_mask_storeu_ps(at.cast(), ((1u32 << count) - 1) as u16, value));
vector!(F32x8(__m256; 8, 2; with_avx2):
    _mm256_set1_ps, _mm256_fmadd_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps,
    _mm256_max_ps, _mm256_min_ps, _mm256_loadu_ps, _mm256_storeu_ps,
    |at, count, value| _mm256_maskload_ps(at.cast(), first_words(count)),
    _mm256_maskstore_ps(at.cast(), first_words(count), value));
vector!(F64x4(__m256d; 4, 2; with_avx2):
    _mm256_set1_pd, _mm256_fmadd_pd, _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd,
    _mm256_max_pd, _mm256_min_pd, _mm256_loadu_pd, _mm256_storeu_pd,
    |at, count, value| _mm256_maskload_pd(at.cast(), first_words(2 * count)),
    _mm256_maskstore_pd(at.cast(), first_words(2 * count), value));
