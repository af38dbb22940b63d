//! Reads strings and arrays that the caller passed.
//!
//! # Safety
//! Each pointer is null, or valid for its length for as long as the result is used.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mxide_graph::Attrs;
use mxide_tensor::{Result, ensure, error};

pub unsafe fn items<'a, T>(start: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    let len = checked_len(start, len)?;
    // SAFETY: the caller's.
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

pub unsafe fn items_mut<'a, T>(start: *mut T, len: impl TryInto<usize>) -> Result<&'a mut [T]> {
    let len = checked_len(start, len)?;
    // SAFETY: the caller's.
    Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, len) } })
}

fn checked_len<T>(start: *const T, len: impl TryInto<usize>) -> Result<usize> {
    let len = len.try_into().ok().filter(|&len| len <= isize::MAX as usize / size_of::<T>());
    let len = len.ok_or_else(|| error!("a count is negative or too large"))?;
    ensure!(len == 0 || !start.is_null(), "a pointer to {len} items is null");
    Ok(len)
}

pub unsafe fn optional_text<'a>(start: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's.
    let text = (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    text.map(|text| text.to_str().map_err(|_| error!("the string {text:?} is not valid UTF-8"))).transpose()
}

pub unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's.
    unsafe { optional_text(start) }?.ok_or_else(|| error!("a string argument is null"))
}

pub unsafe fn texts<'a>(start: *const *const c_char, len: impl TryInto<usize>) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's.
    unsafe { items(start, len)?.iter().map(|&item| text(item)).collect() }
}

pub unsafe fn attrs(
    keys: *const *const c_char,
    values: *const *const c_char,
    len: impl TryInto<usize> + Copy,
) -> Result<Attrs> {
    // SAFETY: the caller's.
    let (keys, values) = unsafe { (texts(keys, len)?, texts(values, len)?) };
    Ok(keys.into_iter().zip(values).map(|(key, value)| (key.into(), value.into())).collect())
}

pub unsafe fn path<'a>(start: *const c_char) -> Result<&'a Path> {
    ensure!(!start.is_null(), "the file name is null");
    // SAFETY: the caller's.
    Ok(Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(start) }.to_bytes())))
}

/// A callback's context, which is only ever handed back to the caller's code.
#[derive(Clone, Copy)]
pub struct Opaque(usize);

impl Opaque {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}
