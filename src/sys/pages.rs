//! Zeroed memory straight from the system, for large arrays.

use std::ptr::NonNull;

/// The size of a huge page, and the least that is worth a mapping of its own.
pub const HUGE_PAGE: usize = 2 << 20;

/// Zeros that start on a page, and take no memory until they are touched. `None` if the system has no room.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    NonNull::new(system::map(len)?.cast())
}

/// # Safety
/// [`map`] gave this memory for this length, and nothing uses it afterwards.
pub unsafe fn unmap(start: NonNull<u8>, len: usize) {
    // SAFETY: the caller's.
    unsafe { system::unmap(start.as_ptr().cast(), len) }
}

/// Hands the pages back, so that they are zeros when next touched. Returns whether the system can do that.
///
/// # Safety
/// These are whole pages of what [`map`] gave, and nothing reads or writes it meanwhile.
pub unsafe fn clear_lazily(start: NonNull<u8>, len: usize) -> bool {
    // SAFETY: the caller's.
    unsafe { system::clear_lazily(start.as_ptr().cast(), len) }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_void;

    use super::HUGE_PAGE;

    /// Maps a huge page more than is needed and trims both ends, so that the result starts on a huge page.
    pub fn map(len: usize) -> Option<*mut c_void> {
        let len = len.checked_next_multiple_of(rustix::param::page_size())?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping, of which only whole pages outside the result are given back.
        unsafe {
            let region = libc::mmap(std::ptr::null_mut(), len.checked_add(HUGE_PAGE)?, access, flags, -1, 0);
            if region == libc::MAP_FAILED {
                return None;
            }
            let before = region.addr().next_multiple_of(HUGE_PAGE) - region.addr();
            let start = region.byte_add(before);
            libc::munmap(region, before);
            libc::munmap(start.byte_add(len), HUGE_PAGE - before);
            #[cfg(target_os = "linux")]
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
            Some(start)
        }
    }

    pub unsafe fn unmap(start: *mut c_void, len: usize) {
        // SAFETY: the caller owns the mapping.
        unsafe { libc::munmap(start, len) };
    }

    pub unsafe fn clear_lazily(start: *mut c_void, len: usize) -> bool {
        // Only Linux promises zeros after this advice.
        // SAFETY: the mapping is private, and the caller has it to itself.
        cfg!(target_os = "linux") && unsafe { libc::madvise(start, len, libc::MADV_DONTNEED) } == 0
    }
}

#[cfg(windows)]
mod system {
    use std::ffi::c_void;

    use windows_sys::Win32::System::Memory::{
        MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    };

    pub fn map(len: usize) -> Option<*mut c_void> {
        // SAFETY: the system chooses the address, so no memory in use is touched.
        Some(unsafe { VirtualAlloc(std::ptr::null(), len, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) })
    }

    pub unsafe fn unmap(start: *mut c_void, _len: usize) {
        // SAFETY: the caller owns the region. A length of zero means all of it.
        unsafe { VirtualFree(start, 0, MEM_RELEASE) };
    }

    /// Pages that were handed back would have to be committed again, which can fail and leave a hole.
    pub unsafe fn clear_lazily(_start: *mut c_void, _len: usize) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_zeros_at_first_and_after_clearing() {
        let len = HUGE_PAGE + 5;
        let start = map(len).unwrap();
        // SAFETY: the last byte lies in the mapping, which only this test has.
        unsafe {
            let last = start.add(len - 1);
            assert_eq!(last.replace(7), 0);
            let expected = if clear_lazily(start, len) { 0 } else { 7 };
            assert_eq!(last.read(), expected);
            unmap(start, len);
        }
    }

    #[test]
    fn too_much_is_refused() {
        assert!(map(usize::MAX).is_none());
        assert!(map(1 << 62).is_none());
    }
}
