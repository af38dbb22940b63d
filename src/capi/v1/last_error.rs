//! The one function that both `c_api.h` and `c_predict_api.h` declare.

use crate::prelude::*;

/// The message of this thread's last failed call. Every function that returns `int` gives 0, or -1 for a failure.
#[unsafe(no_mangle)]
pub extern "C" fn MXGetLastError() -> *const c_char {
    last_error()
}
