//! Copies of the rare arguments that cannot be read where they lie: unaligned lists, and text that is not UTF-8.
//!
//! They last until this thread's outermost call ends, so that readers can borrow every argument alike.

use std::any::Any;
use std::cell::{Cell, RefCell};

thread_local! {
    /// The calls in progress: a callback's calls run within its caller's.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static HAS_COPIES: Cell<bool> = const { Cell::new(false) };
    static COPIES: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// # Safety
/// The result is not used after the call.
#[cold]
pub unsafe fn for_this_call<'a, T: 'static>(copy: Vec<T>) -> &'a [T] {
    let items = std::ptr::from_ref(copy.as_slice());
    let mut copy = Some(Box::new(copy) as Box<dyn Any>);
    HAS_COPIES.set(true);
    let _ = COPIES.try_with(|copies| copies.borrow_mut().extend(copy.take()));
    // Only a thread that is being torn down still has it.
    std::mem::forget(copy);
    // SAFETY: moving a `Vec` leaves its items where they are, and it is dropped only after the call.
    unsafe { &*items }
}

/// Runs a call, which must not unwind.
pub fn during_call<T>(call: impl FnOnce() -> T) -> T {
    let outer_calls = DEPTH.replace(DEPTH.get() + 1);
    let result = call();
    DEPTH.set(outer_calls);
    if outer_calls == 0 && HAS_COPIES.replace(false) {
        let _ = COPIES.try_with(RefCell::take);
    }
    result
}
