//! Functions that the system calls: when the library is loaded, around a fork, and at exit.
//!
//! They must outlive any unloading by the host, as must the library's threads, so the library stays for good. On Linux
//! the link sees to that, and macOS never unloads a library that has thread-locals.

/// Runs a statement while the library is being loaded. It must not start a thread, or wait for one.
#[macro_export]
macro_rules! on_load {
    ($statement:expr) => {
        const _: () = {
            extern "C" fn run() {
                $statement;
            }
            #[used]
            #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
            #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
            #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
            static RUN: extern "C" fn() = run;
        };
    };
}

#[cfg(windows)]
on_load!(stay_loaded());

#[cfg(windows)]
fn stay_loaded() {
    use windows_sys::Win32::System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    };
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    let mut module = std::ptr::null_mut();
    // SAFETY: with these flags, the name is any address in the library, and is not read.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut module) };
}

/// Has a function called when the process exits, before those that were given earlier.
///
/// Windows has ended all other threads by then, so there it must not wait for one.
pub fn at_exit(function: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(function) };
}

/// Has these called for every `fork`, on the thread that forks.
#[cfg(unix)]
pub fn around_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Windows has no `fork`.
#[cfg(windows)]
pub fn around_fork(_before: extern "C" fn(), _in_parent: extern "C" fn(), _in_child: extern "C" fn()) {}
