//! Asking for memory before it is needed.

const LINE: usize = 64;
/// The processor follows a longer row by itself.
const MOST_LINES: usize = 8;

/// How many scattered rows to ask for ahead of the one in use.
pub const ROWS_AHEAD: usize = 16;

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for the start of a row of a table, which need not have that row.
#[inline(always)]
pub fn prefetch_row<T>(table: &[T], row: usize, width: usize) {
    let start = table.as_ptr().wrapping_add(row.wrapping_mul(width)).cast::<u8>();
    for line in 0..(width * size_of::<T>()).div_ceil(LINE).min(MOST_LINES) {
        prefetch(start.wrapping_add(line * LINE));
    }
}
