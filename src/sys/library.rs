//! Naming and loading shared libraries.

use std::error::Error as _;
use std::ffi::OsStr;
use std::io;

pub use libloading::Library;
#[cfg(unix)]
use libloading::os::unix::{Library as Native, RTLD_GLOBAL, RTLD_NOW};
#[cfg(windows)]
use libloading::os::windows::Library as Native;

/// The variable that lists the folders in which the system looks for a library.
pub const SEARCH_PATH: &str = if cfg!(windows) {
    "PATH"
} else if cfg!(target_os = "macos") {
    "DYLD_LIBRARY_PATH"
} else {
    "LD_LIBRARY_PATH"
};

/// Of the names that a library has on each system, this system's.
pub const fn name<T: Copy>(on_linux: T, on_macos: T, on_windows: T) -> T {
    if cfg!(windows) {
        on_windows
    } else if cfg!(target_os = "macos") {
        on_macos
    } else {
        on_linux
    }
}

/// Loads a library by its path, or by a name that the system looks for.
///
/// # Safety
/// The library's initializers run, and must be sound.
pub unsafe fn open(path: impl AsRef<OsStr>) -> io::Result<Library> {
    // SAFETY: the caller's.
    unsafe { Library::new(path.as_ref()) }.map_err(cause)
}

/// As [`open`], but the libraries that are loaded later see its symbols.
///
/// # Safety
/// As for [`open`].
pub unsafe fn open_for_all(path: impl AsRef<OsStr>) -> io::Result<Library> {
    // SAFETY: the caller's.
    #[cfg(unix)]
    let library = unsafe { Native::open(Some(path.as_ref()), RTLD_NOW | RTLD_GLOBAL) };
    // SAFETY: the caller's. On Windows, each library names those whose symbols it needs.
    #[cfg(windows)]
    let library = unsafe { Native::new(path.as_ref()) };
    library.map(Library::from).map_err(cause)
}

/// As [`open_for_all`], but only if the process has loaded it already.
pub fn loaded(name: &str) -> Option<Library> {
    // SAFETY: nothing is loaded, so no initializer runs.
    #[cfg(unix)]
    let library = unsafe { Native::open(Some(name), RTLD_NOW | RTLD_GLOBAL | libc::RTLD_NOLOAD) };
    #[cfg(windows)]
    let library = Native::open_already_loaded(name);
    library.ok().map(Library::from)
}

/// The files that this process has mapped, which include its libraries. Only Linux tells them.
pub fn loaded_files() -> Vec<std::path::PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines().filter_map(|line| Some(line[line.find('/')?..].into())).collect()
}

/// The program itself, and on Unix every library whose symbols all can see.
pub fn this_process() -> Library {
    let process = Native::this();
    #[cfg(windows)]
    let process = process.expect("a process has a program");
    process.into()
}

/// The system's own words. libloading's say only which call failed.
fn cause(error: libloading::Error) -> io::Error {
    io::Error::other(error.source().unwrap_or(&error).to_string())
}
