//! Reads strings and arrays that the caller passed.
//!
//! # Safety
//! Each pointer is null, or valid for its length; it need not be aligned. The result is not used after the call.

#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::path::Path;

use mxide_graph::Attrs;
use mxide_tensor::TryCollect;
use mxide_tensor::{Result, ensure, error, names};

use super::copies;

fn checked_len(is_null: bool, len: Option<usize>, item_size: usize) -> Result<usize> {
    let len = len.filter(|&len| len <= isize::MAX as usize / item_size);
    let len = len.ok_or_else(|| error!("a count is negative or too large"))?;
    ensure!(len == 0 || !is_null, "a pointer to {len} items is null");
    Ok(len)
}

pub unsafe fn items<'a, T: Copy + 'static>(start: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    let len = checked_len(start.is_null(), len.try_into().ok(), size_of::<T>())?;
    // SAFETY: the caller's.
    Ok(unsafe {
        match len {
            0 => &[],
            _ if start.is_aligned() => std::slice::from_raw_parts(start, len),
            _ => copies::for_this_call((0..len).map(|index| start.add(index).read_unaligned()).try_vec()?),
        }
    })
}

/// For a list that the caller may leave out with a null pointer.
pub unsafe fn optional_items<'a, T: Copy + 'static>(start: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    // SAFETY: the caller's.
    if start.is_null() { Ok(&[]) } else { unsafe { items(start, len) } }
}

pub unsafe fn item<T: Copy>(address: *const T) -> Result<T> {
    ensure!(!address.is_null(), "a pointer to an argument is null");
    // SAFETY: the caller's.
    Ok(unsafe { address.read_unaligned() })
}

pub unsafe fn bytes_mut<'a>(start: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    let len = checked_len(start.is_null(), Some(len), 1)?;
    // SAFETY: the caller's.
    Ok(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start.cast(), len) } })
}

/// A string's bytes, without the null byte that ends it.
#[inline]
pub unsafe fn bytes<'a>(start: *const c_char) -> Result<&'a [u8]> {
    ensure!(!start.is_null(), "a string argument is null");
    // SAFETY: the caller's.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

pub unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's, and the copy's bytes are those of a `String`.
    unsafe {
        Ok(match names::from_bytes(bytes(start)?) {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => str::from_utf8_unchecked(copies::for_this_call(text.into_bytes())),
        })
    }
}

pub unsafe fn optional_text<'a>(start: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's.
    (!start.is_null()).then(|| unsafe { text(start) }).transpose()
}

pub unsafe fn texts<'a>(start: *const *const c_char, len: impl TryInto<usize>) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's.
    unsafe { items(start, len)?.iter().map(|&item| text(item)).collect() }
}

/// For a list that the caller may leave out with a null pointer.
pub unsafe fn optional_texts<'a>(start: *const *const c_char, len: u32) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's.
    unsafe { texts(start, if start.is_null() { 0 } else { len }) }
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

pub unsafe fn os_text<'a>(start: *const c_char) -> Result<&'a OsStr> {
    // SAFETY: the caller's, and the copy's bytes are those of an `OsString`.
    unsafe {
        Ok(match mxide_sys::text::from_bytes(bytes(start)?) {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => OsStr::from_encoded_bytes_unchecked(copies::for_this_call(text.into_encoded_bytes())),
        })
    }
}

pub unsafe fn path<'a>(start: *const c_char) -> Result<&'a Path> {
    ensure!(!start.is_null(), "the file name is null");
    // SAFETY: the caller's.
    unsafe { os_text(start) }.map(Path::new)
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
