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
    let outcome = Error::catch(|| {
        crate::registry::registry();
        body()
    });
    returns::end_call(call, Location::caller());
    outcome.map_or_else(fail, |()| 0)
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
