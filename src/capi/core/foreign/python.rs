//! Runs an optimizer that Python meant for servers in the worker's own interpreter.

use mxide_tensor::fallible;
use std::ffi::CString;

use crate::boundary::prelude::*;

const SCRIPT: &str = include_str!("adopt_optimizer.py");

pub fn set_optimizer(store: KVStoreHandle, pickle: &[u8]) -> Result<()> {
    // The pickle is spelled in hexadecimal twice over, in strings that double as they grow.
    fallible::ensure_room(32 * pickle.len())?;
    let pickle: String = pickle.iter().map(|byte| format!("{byte:02x}")).collect();
    let source = format!("{SCRIPT}\nadopt({}, bytes.fromhex('{pickle}'))", store.addr());
    let source: String = source.bytes().map(|byte| format!("{byte:02x}")).collect();
    // The script gets a namespace of its own.
    let statement = CString::new(format!("exec(bytes.fromhex('{source}'), {{}})")).unwrap_or_default();
    let process = mxide_sys::library::this_process();
    let absent = |_| error!("MPI has no servers, and only Python's optimizers can run on a worker; set an updater");
    // SAFETY: these are the prototypes of Python's C API, and the interpreter's lock is held for the call.
    let status = unsafe {
        let acquire = process.get::<unsafe extern "C-unwind" fn() -> c_int>(b"PyGILState_Ensure").map_err(absent)?;
        let run = process
            .get::<unsafe extern "C-unwind" fn(*const c_char) -> c_int>(b"PyRun_SimpleString")
            .map_err(absent)?;
        let release = process.get::<unsafe extern "C-unwind" fn(c_int)>(b"PyGILState_Release").map_err(absent)?;
        call_back(|| {
            let state = acquire();
            let status = run(statement.as_ptr());
            release(state);
            status
        })
    };
    ensure!(status == 0, "the optimizer could not be set; Python has printed why");
    Ok(())
}
