//! What replacing a file needs to know of the system, and the standard streams as files.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fs::{File, Metadata};
use std::io;
use std::path::{Component, Path, Prefix};

/// Tells a file from the others that have had its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(u64);

impl Identity {
    pub fn of(file: &File) -> io::Result<Self> {
        system::number_of(file).map(Self)
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        system::number_at(path).map(Self)
    }
}

/// Makes a new file, with the owner and the permissions of the one that it will stand in for, as far as is allowed.
pub fn create_like(path: &Path, model: Option<&Metadata>) -> io::Result<File> {
    system::create_like(path, model)
}

/// Whether a link to `file`, made beside `own`, could be removed again. `own` is a file that this process has made.
pub fn can_unlink(file: &Path, own: &Path) -> io::Result<bool> {
    system::can_unlink(file, own)
}

/// Whether a rename failed only because the file is open, which Windows can hold against it.
pub fn is_held_open(error: &io::Error) -> bool {
    system::is_held_open(error)
}

/// Whether the path names a device or a pipe in Windows' own way, as `NUL` does. These have no metadata to tell it by.
pub fn names_a_device(path: &Path) -> bool {
    if !cfg!(windows) {
        return false;
    }
    let Ok(path) = std::path::absolute(path) else { return false };
    matches!(path.components().next(), Some(Component::Prefix(prefix)) if matches!(prefix.kind(), Prefix::DeviceNS(_)))
}

/// As [`File::create`], which fails on a device of Windows when it tries to empty it.
pub fn create(path: &Path) -> io::Result<File> {
    if names_a_device(path) { File::options().write(true).open(path) } else { File::create(path) }
}

/// Whether the path names an open descriptor, as `/dev/fd/1` does, rather than a place in a directory.
pub fn names_a_descriptor(path: &Path) -> bool {
    cfg!(unix) && (path.starts_with("/proc") || path.starts_with("/dev/fd"))
}

/// The file that stands for `stdin` or `stdout`.
pub fn standard_stream(name: &str) -> io::Result<&'static Path> {
    match name {
        "stdin" if cfg!(unix) => Ok(Path::new("/dev/stdin")),
        "stdout" if cfg!(unix) => Ok(Path::new("/dev/stdout")),
        _ => Err(io::Error::new(io::ErrorKind::Unsupported, format!("this system has no file for {name}"))),
    }
}
