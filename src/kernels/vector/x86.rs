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

/// Stores the first `count` 32-bit lanes, which are under eight. A masked store takes AMD's Zen 3 about 18 cycles.
#[inline(always)]
unsafe fn store_first_words(mut to: *mut f32, count: usize, value: __m256) {
    // SAFETY: the caller has AVX2, and the pieces add up to `count` lanes.
    unsafe {
        let mut rest = _mm256_castps256_ps128(value);
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(value));
        }
        if count & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
        }
        if count & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }
}

/// At most eight, and without a call if there are that many.
#[inline(always)]
unsafe fn copy_bytes(from: *const u8, to: *mut u8, count: usize) {
    // SAFETY: the caller vouches for `count` bytes on both sides.
    unsafe {
        if count == 8 {
            to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned())
        } else {
            to.copy_from(from, count)
        }
    }
}

vector!(F32x16(__m512; 16, 4; with_avx512):
    _mm512_set1_ps, _mm512_fmadd_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps,
    _mm512_max_ps, _mm512_min_ps, _mm512_loadu_ps, _mm512_storeu_ps,
    |at, count, value| _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, at.cast()),
    _mm512_mask_storeu_ps(at.cast(), ((1u32 << count) - 1) as u16, value);

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, count: usize, flip: u8) -> Self {
        unsafe {
            let bytes = _mm_maskz_loadu_epi8(((1u32 << count) - 1) as u16, from.cast());
            Self(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_xor_si128(bytes, _mm_set1_epi8(flip.cast_signed())))))
        }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut u8, count: usize) {
        unsafe {
            let bytes = _mm512_cvtepi32_epi8(_mm512_castps_si512(self.0));
            _mm_mask_storeu_epi8(to.cast(), ((1u32 << count) - 1) as u16, bytes);
        }
    }
);
vector!(F32x8(__m256; 8, 2; with_avx2):
    _mm256_set1_ps, _mm256_fmadd_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps,
    _mm256_max_ps, _mm256_min_ps, _mm256_loadu_ps, _mm256_storeu_ps,
    |at, count, value| _mm256_maskload_ps(at.cast(), first_words(count)),
    store_first_words(at.cast(), count, value);

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, count: usize, flip: u8) -> Self {
        let mut bytes = [0; 8];
        unsafe {
            copy_bytes(from, bytes.as_mut_ptr(), count);
            let flipped = _mm_xor_si128(_mm_cvtsi64_si128(i64::from_le_bytes(bytes)), _mm_set1_epi8(flip.cast_signed()));
            Self(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(flipped)))
        }
    }

    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut u8, count: usize) {
        unsafe {
            let halves = _mm256_shuffle_epi8(_mm256_castps_si256(self.0), _mm256_set1_epi32(0x0c08_0400));
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            copy_bytes(_mm_cvtsi128_si64(joined).to_le_bytes().as_ptr(), to, count);
        }
    }
);
vector!(F64x4(__m256d; 4, 2; with_avx2):
    _mm256_set1_pd, _mm256_fmadd_pd, _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd,
    _mm256_max_pd, _mm256_min_pd, _mm256_loadu_pd, _mm256_storeu_pd,
    |at, count, value| _mm256_maskload_pd(at.cast(), first_words(2 * count)),
    store_first_words(at.cast(), 2 * count, _mm256_castpd_ps(value)));
