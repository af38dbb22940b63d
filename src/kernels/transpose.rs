//! Transposes one matrix on one thread.

use mxide_tensor::Element;

use crate::vector::prefetch;

/// Elements of four bytes in a cache line, and how many of them ahead the source is fetched.
const LINE: usize = 16;
const AHEAD: usize = 2 * LINE;
const BLOCK: usize = 8;
/// Rows that are transposed together, so that the cache lines written are whole.
const BAND: usize = 32;

/// Writes `source[row * source_stride + column]` to `target_row(column) + row`.
///
/// # Safety
/// Each `target_row(column)` is writable for `rows` elements, and nothing else uses them meanwhile.
pub unsafe fn transpose<T: Element>(
    source: &[T],
    source_stride: usize,
    (rows, columns): (usize, usize),
    target_row: impl Fn(usize) -> *mut T,
) {
    if rows == 0 || columns == 0 {
        return;
    }
    let source = source[..(rows - 1) * source_stride + columns].as_ptr();
    let has_blocks = size_of::<T>() == 4 && crate::Isa::current() >= crate::Isa::Avx2;
    for band in (0..rows).step_by(BAND) {
        let band_end = rows.min(band + BAND);
        for column in (0..columns).step_by(BLOCK) {
            let width = BLOCK.min(columns - column);
            let targets: [*mut T; BLOCK] = std::array::from_fn(|i| target_row(column + i.min(width - 1)));
            let blocks_end = if has_blocks && width == BLOCK { band_end - (band_end - band) % BLOCK } else { band };
            // The processor does not follow so many short streams by itself.
            if column % LINE == 0 && column + AHEAD < columns {
                (band..band_end).for_each(|row| prefetch(source.wrapping_add(row * source_stride + column + AHEAD)));
            }
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the processor has AVX2, the source was checked, and the caller vouches for the targets.
            unsafe {
                if blocks_end > band {
                    blocks(source.add(column).cast(), source_stride, band..blocks_end, targets.map(<*mut T>::cast));
                }
            }
            for (i, target) in targets[..width].iter().enumerate() {
                for row in blocks_end..band_end {
                    // SAFETY: the source was checked, and the caller vouches for the targets.
                    unsafe { *target.add(row) = *source.add(row * source_stride + column + i) };
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn blocks(source: *const f32, stride: usize, rows: std::ops::Range<usize>, targets: [*mut f32; BLOCK]) {
    use std::arch::x86_64::*;
    for row in rows.step_by(BLOCK) {
        for half in [0, 4] {
            // SAFETY: the caller checked that all eight columns of these rows exist, on both sides.
            unsafe {
                let from = |i: usize| source.add((row + i) * stride + half);
                let [a, b, c, d] = [0, 1, 2, 3].map(|i| _mm256_loadu2_m128(from(i + 4), from(i)));
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                _mm256_storeu_ps(targets[half].add(row), _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                _mm256_storeu_ps(targets[half + 1].add(row), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                _mm256_storeu_ps(targets[half + 2].add(row), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                _mm256_storeu_ps(targets[half + 3].add(row), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
        }
    }
}
