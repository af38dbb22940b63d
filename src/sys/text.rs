//! C strings as the system's text, for names of files and of variables.

use std::borrow::Cow;
use std::ffi::OsStr;

/// Unix takes any bytes as they are.
#[cfg(unix)]
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, OsStr> {
    use std::os::unix::ffi::OsStrExt;
    OsStr::from_bytes(bytes).into()
}

/// Windows needs characters. Front ends pass UTF-8, but a C program's arguments are in the system's code page.
#[cfg(windows)]
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, OsStr> {
    use std::ffi::OsString;
    use std::os::windows::ffi::OsStringExt;

    use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar};

    if let Ok(text) = str::from_utf8(bytes) {
        return OsStr::new(text).into();
    }
    // No code page makes more than one unit of a byte.
    let mut units = vec![0; bytes.len()];
    let len = i32::try_from(bytes.len()).unwrap_or(i32::MAX);
    // SAFETY: both buffers have at least this length.
    let written = unsafe { MultiByteToWideChar(CP_ACP, 0, bytes.as_ptr(), len, units.as_mut_ptr(), len) };
    OsString::from_wide(&units[..written as usize]).into()
}
