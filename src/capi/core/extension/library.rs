//! A loaded library: its failures, and the memory that it hands over.

use std::ffi::{c_char, c_int};
use std::path::Path;

use mxide_tensor::{Result, bail, ensure, error};

use super::abi::{self, Exports, Text};
use crate::boundary::{items, text};

pub struct Library {
    pub exports: Exports,
}

impl Library {
    /// # Safety
    /// The library keeps to the interface whose version it reports.
    pub unsafe fn open(path: &Path) -> Result<&'static Self> {
        // SAFETY: the caller's.
        let file = unsafe { mxide_sys::library::open(path) }.map_err(|error| error!("cannot load it: {error}"))?;
        // SAFETY: the library's contract.
        let version = unsafe { abi::find::<unsafe extern "C" fn() -> c_int>(&file, "_opVersion")?() };
        ensure!(version == abi::VERSION, "it was built with version {version} of lib_api.h, not {}", abi::VERSION);
        let library = Self { exports: Exports::of(&file)? };
        std::mem::forget(file);
        // SAFETY: the library's contract.
        library.call("initialize", |exports| unsafe { (exports.initialize)(mxide_graph::VERSION) })?;
        Ok(Box::leak(Box::new(library)))
    }

    /// Turns a status of failure into an error, with the messages that the library left meanwhile.
    pub fn call(&self, what: &str, call: impl FnOnce(&Exports) -> c_int) -> Result<()> {
        // SAFETY: the library's contract.
        let count = || unsafe { (self.exports.message_count)() };
        let earlier = count();
        if call(&self.exports) != 0 {
            return Ok(());
        }
        let message = |index| {
            let mut message = std::ptr::null();
            // SAFETY: the library's contract.
            unsafe {
                (self.exports.message)(index, &mut message);
                format!(": {}", text(message).unwrap_or("an unreadable message").trim())
            }
        };
        bail!("the library's {what} failed{}", (earlier..count()).map(message).collect::<String>())
    }

    /// Copies a list and frees it.
    ///
    /// # Safety
    /// The library allocated it for us, with this length.
    pub unsafe fn take<T: Copy + 'static>(&self, start: *mut T, len: impl TryInto<usize>) -> Result<Vec<T>> {
        // SAFETY: the caller's.
        unsafe {
            let copy = items(start, len).map(<[T]>::to_vec);
            (self.exports.free)(start.cast());
            copy
        }
    }

    /// # Safety
    /// The library allocated the string for us.
    pub unsafe fn take_text(&self, start: *mut c_char) -> Result<String> {
        // SAFETY: the caller's.
        unsafe {
            let copy = text(start).map(String::from);
            (self.exports.free)(start.cast());
            copy
        }
    }
}

/// The name of an operator, a partitioner or a pass.
///
/// # Safety
/// The pointer is null or a string.
pub unsafe fn name(start: Text) -> Result<&'static str> {
    // SAFETY: the caller's.
    let name = unsafe { text(start) }?;
    ensure!(!name.is_empty() && !name.contains(char::is_whitespace), "{name:?} is not a valid name");
    Ok(String::from(name).leak())
}
