//! Turns errors and panics into a status and a per-thread message.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use mxide_runtime::profiler;
use mxide_tensor::{Error, Result};

use super::{Site, copies};
use crate::registry::Abi;

thread_local! {
    static LAST_ERROR: Cell<*const c_char> = const { Cell::new(c"".as_ptr()) };
}

/// Runs an exported function's body, and returns 0 or -1.
#[inline]
pub fn run_call(abi: &'static Abi, body: impl FnOnce() -> Result<()>) -> c_int {
    let path = std::any::type_name_of_val(&body);
    // The machinery is compiled once, and not for each of some three hundred bodies.
    let mut body = Some(body);
    run_erased(abi, path, &mut || body.take().map_or(Ok(()), |body| body()))
}

/// The function that a body is written in, from the path of its type. The profiler's own functions go unrecorded.
fn profiled_name(path: &'static str) -> Option<&'static str> {
    let name = path.split("::").find(|part| part.starts_with("MX") || part.starts_with("NN"))?;
    (!name.contains("Profile")).then_some(name)
}

fn run_erased(abi: &'static Abi, path: &'static str, body: &mut dyn FnMut() -> Result<()>) -> c_int {
    let call = || {
        abi.install();
        profiler::api_call(|| profiled_name(path), body)
    };
    let outcome = copies::during_call(|| mxide_engine::between_forks(|| Error::catch(call)));
    outcome.map_or_else(fail, |()| 0)
}

#[cold]
fn fail(error: Error) -> c_int {
    // Python chooses the exception's class by the first word.
    set_last_error(&format!("{}: {error}", error.kind().class_name()));
    -1
}

pub fn set_last_error(message: &str) {
    // Python needs valid UTF-8, so the bytes of a name that are not stay escaped.
    let message = message.replace('\0', "\\0");
    LAST_ERROR.set(Site::here().keep(|arena| arena.terminated(message.as_bytes())));
}

pub fn last_error() -> *const c_char {
    // Once a thread's store has gone, in the last of its destructors, so has an earlier message.
    if Site::is_store_alive() { LAST_ERROR.get() } else { c"".as_ptr() }
}
