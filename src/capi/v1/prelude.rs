//! What every file of exported functions needs.

pub use mxide_capi_core::boundary::prelude::*;

/// Runs an exported function's body, and returns 0 or -1.
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    run_call(&crate::ABI, body)
}
