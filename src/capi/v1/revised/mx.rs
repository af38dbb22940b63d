use mxide_capi_core::profiler::{self, Process};

use crate::prelude::*;

/// Sets what is recorded and where it goes. A setting that is left out gets its default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> c_int {
    guard(|| profiler::configure(&attrs(keys, vals, num_params)?, std::ptr::null_mut()))
}

/// Writes the trace so far. If `finished`, nothing is added to it, and the next run begins a new one.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile(finished: c_int) -> c_int {
    guard(|| Process::This.dump(finished != 0))
}
