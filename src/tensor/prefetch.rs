//! Asking for memory before it is needed.

const LINE: usize = 64;
/// The processor follows a longer row by itself.
const MOST_LINES: usize = 8;

/// How many scattered rows to ask for ahead of the one in use.
pub const ROWS_AHEAD: usize = 16;

/// Asks for the cache line at an address, which need not be valid, to come to the second-level cache.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    fetch(address, false);
}

/// As [`prefetch`], to the first-level cache.
#[inline(always)]
pub fn prefetch_nearest<T>(address: *const T) {
    fetch(address, true);
}

#[inline(always)]
fn fetch<T>(address: *const T, is_nearest: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if is_nearest { _mm_prefetch(address.cast(), _MM_HINT_T0) } else { _mm_prefetch(address.cast(), _MM_HINT_T1) }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        match is_nearest {
            true => {
                std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
            false => {
                std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
        }
    }
    let _ = (address, is_nearest);
}

/// Asks for the start of a row of a table, which need not have that row.
#[inline(always)]
pub fn prefetch_row<T>(table: &[T], row: usize, width: usize) {
    let start = table.as_ptr().wrapping_add(row.wrapping_mul(width)).cast::<u8>();
    for line in 0..(width * size_of::<T>()).div_ceil(LINE).min(MOST_LINES) {
        prefetch(start.wrapping_add(line * LINE));
    }
}
