use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::Path;

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION};
use windows_sys::Win32::Storage::FileSystem::{BY_HANDLE_FILE_INFORMATION, DELETE, GetFileInformationByHandle};

pub fn number_of(file: &File) -> io::Result<u64> {
    let mut facts = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open while the file is borrowed.
    if unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut facts) } == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(u64::from(facts.nFileIndexHigh) << 32 | u64::from(facts.nFileIndexLow))
}

pub fn number_at(path: &Path) -> io::Result<u64> {
    // A handle without rights is in nobody's way.
    number_of(&File::options().access_mode(0).open(path)?)
}

/// A file takes its permissions from its folder.
pub fn create_like(path: &Path, _model: Option<&Metadata>) -> io::Result<File> {
    File::create_new(path)
}

/// A handle that does not share this right keeps every name of its file, and C's `fopen` makes such handles.
pub fn can_unlink(file: &Path, _own: &Path) -> io::Result<bool> {
    Ok(File::options().access_mode(DELETE).open(file).is_ok())
}

pub fn is_held_open(error: &io::Error) -> bool {
    error.raw_os_error().is_some_and(|code| matches!(code as u32, ERROR_ACCESS_DENIED | ERROR_SHARING_VIOLATION))
}
