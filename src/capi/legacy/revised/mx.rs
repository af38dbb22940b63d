use mxide_capi_core::profiler::{self, Process};

use crate::prelude::*;

/// Sets the file of the trace, and whether it holds the steps of executors (0) or all operators (1).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(mode: c_int, filename: *const c_char) -> c_int {
    guard(|| {
        let settings = [
            ("filename", text(filename)?),
            ("profile_imperative", if mode == 1 { "1" } else { "0" }),
            ("profile_memory", "0"),
            ("continuous_dump", "0"),
        ];
        profiler::configure(&settings.map(|(key, value)| (key.into(), value.into())).into(), std::ptr::null_mut())
    })
}

/// Stops the profiler, and writes the trace.
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile() -> c_int {
    guard(|| Process::This.dump(true))
}
