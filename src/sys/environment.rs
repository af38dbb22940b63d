//! Environment variables as C strings.

use std::ffi::{CStr, c_char};

/// A variable's value, which lasts until the variable is set again; or null.
#[cfg(unix)]
pub fn variable(name: &CStr) -> *const c_char {
    // SAFETY: the name is a string, and whoever sets variables answers for the threads that read them.
    unsafe { libc::getenv(name.as_ptr()) }
}

/// A variable's value in UTF-8, which lasts until the variable is set again; or null.
#[cfg(windows)]
pub fn variable(name: &CStr) -> *const c_char {
    use std::collections::BTreeMap;
    use std::ffi::CString;
    use std::sync::{Mutex, PoisonError};

    // The C runtime's `getenv` reads a copy of the environment, which misses what `set_var` has set.
    static VALUES: Mutex<BTreeMap<CString, CString>> = Mutex::new(BTreeMap::new());

    let Some(value) = std::env::var_os(crate::text::from_bytes(name.to_bytes())) else { return std::ptr::null() };
    let value = CString::new(value.into_encoded_bytes()).expect("a variable holds no null character");
    let mut values = VALUES.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = values.entry(name.to_owned()).or_default();
    if *kept != value {
        *kept = value;
    }
    kept.as_ptr()
}
