//! Turns errors and panics into a status and a per-thread message.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::Location;

use mxide_tensor::{Error, Result};

use super::{c_string, returns};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs an exported function's body, and returns 0 or -1.
#[track_caller]
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    let call = returns::begin_call();
    let outcome = mxide_engine::between_forks(|| {
        Error::catch(|| {
            crate::registry::registry();
            body()
        })
    });
    returns::end_call(call, Location::caller());
    outcome.map_or_else(fail, |()| 0)
}

/// Makes a failed allocation of a `Vec` or the like unwind to the nearest guard, where Rust would abort the process.
pub fn report_failed_allocations() {
    #[cfg(has_alloc_error_hook)]
    std::alloc::set_alloc_error_hook(|layout| {
        thread_local!(static IS_REPORTING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
        // If there is no room even for the message, returning aborts.
        if !IS_REPORTING.replace(true) {
            let error = Box::new(Error::out_of_memory(layout.size()));
            IS_REPORTING.set(false);
            std::panic::resume_unwind(error);
        }
    });
}

#[cold]
fn fail(error: Error) -> c_int {
    // Python chooses the exception's class by the first word.
    set_last_error(&format!("{}: {error}", error.kind().class_name()));
    -1
}

pub fn set_last_error(message: &str) {
    // A thread that is being torn down has no storage left, and its message is lost.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(message)));
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
