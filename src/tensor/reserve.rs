//! Memory that is held back, so that running out is an error wherever it happens.
//!
//! A large allocation can return an error, but the small ones of every `Box` and `String` cannot, and the message of an
//! error needs some too. When one of those fails, [`Allocator`] frees the reserve for it. Each allocation that can fail
//! first restores the reserve, so the work stops with an error before the reserve has been used up.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::{Result, empty_pool, ensure};

/// It is never touched, so it takes addresses but no pages.
const RESERVE: Layout = Layout::new::<[u8; 4 << 20]>();
/// An allocation up to this size may count on the reserve.
pub const SMALL: usize = RESERVE.size() / 4;
/// The reserve is spent on one allocation of up to this, such as the 2.5 MB of a generator's random streams.
const LARGEST_SERVED: usize = RESERVE.size() - SMALL;

/// Null until the reserve is first needed, and when it has been spent.
static HELD: AtomicPtr<u8> = AtomicPtr::new(null_mut());

/// Fails unless the reserve is whole, or can be made so.
#[inline]
pub fn ensure_held() -> Result<()> {
    if HELD.load(Relaxed).is_null() { restore() } else { Ok(()) }
}

#[cold]
fn restore() -> Result<()> {
    // SAFETY: the layout's size is not zero.
    let allocate = || unsafe { System.alloc(RESERVE) };
    let mut block = allocate();
    if block.is_null() {
        empty_pool();
        block = allocate();
    }
    ensure!(!block.is_null(), "out of memory: fewer than {} bytes are left", RESERVE.size());
    // Another thread may have been quicker.
    hold(block);
    Ok(())
}

/// Frees the block that was held before, if any.
fn hold(block: *mut u8) {
    let earlier = HELD.swap(block, AcqRel);
    if !earlier.is_null() {
        // SAFETY: only `restore` makes blocks, from `System` and with this layout. The swap gave it to this thread alone.
        unsafe { System.dealloc(earlier, RESERVE) };
    }
}

#[inline(always)]
fn with_reserve(bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() || bytes > LARGEST_SERVED {
        return block;
    }
    hold(null_mut());
    allocate()
}

/// The system's allocator, with the reserve behind it.
pub struct Allocator;

// SAFETY: every block comes from `System` and goes back to it, with the caller's layout, so its guarantees carry over. A
// call that fails changes nothing, so it may be made again. Nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller has met the conditions of this same method.
        with_reserve(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller has met the conditions of this same method.
        with_reserve(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: our caller has met the conditions of this same method, and a failure leaves the block valid.
        with_reserve(bytes, || unsafe { System.realloc(block, layout, bytes) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: our caller got the block from this allocator, and so from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
