//! The library as a whole: version, features, threads, seeds and devices.

use mxide_capi_core::library;

use crate::prelude::*;

/// Gets the MXNet version whose interface this is, as `major * 10000 + minor * 100 + patch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetVersion(out: *mut c_int) -> c_int {
    let out = Out::new(out);
    guard(|| out.set(crate::VERSION))
}

/// Lists MXNet's optional features, and whether this library has each. The list stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLibInfoFeatures(libFeature: *mut *const LibFeature, size: *mut usize) -> c_int {
    let out = ListOut::new(size, libFeature.cast());
    guard(|| out.set_forever(library::features()))
}

/// Seeds the random generators of all devices.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeed(seed: c_int) -> c_int {
    guard(|| library::seed(seed, None))
}

/// Seeds one device's random generator.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeedContext(seed: c_int, dev_type: c_int, dev_id: c_int) -> c_int {
    guard(|| library::seed(seed, Some(Device::new(dev_type, dev_id)?)))
}

/// Waits for all work, as a program should before it exits. The library stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn MXNotifyShutdown() -> c_int {
    guard(library::wait_all)
}

/// Sets how many threads one operator may use.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetNumOMPThreads(thread_num: c_int) -> c_int {
    guard(|| library::set_thread_count(thread_num))
}

/// Sets this thread's bulk size, and gets the previous one. It is only remembered: small operations always run at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEngineSetBulkSize(bulk_size: c_int, prev_bulk_size: *mut c_int) -> c_int {
    let previous = Out::new(prev_bulk_size);
    guard(|| previous.set(library::set_bulk_size(bulk_size)))
}

/// Gets the number of GPUs that the library can use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUCount(out: *mut c_int) -> c_int {
    let out = Out::new(out);
    guard(|| out.set_len(library::gpu_count()))
}

/// Returns a device's idle memory to the system.
#[unsafe(no_mangle)]
pub extern "C" fn MXStorageEmptyCache(dev_type: c_int, dev_id: c_int) -> c_int {
    guard(|| library::empty_cache(Device::new(dev_type, dev_id)?))
}

/// Gets where NumPy's shape semantics apply: 0 nowhere, 1 on this thread, 2 everywhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXIsNumpyShape(curr: *mut c_int) -> c_int {
    let current = Out::new(curr);
    guard(|| current.set(library::numpy_shape()))
}

/// Sets what `MXIsNumpyShape` gets, and gets the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetIsNumpyShape(is_np_shape: c_int, prev: *mut c_int) -> c_int {
    let previous = Out::new(prev);
    guard(|| previous.set(library::set_numpy_shape(is_np_shape)))
}

/// Sets an environment variable of the process, or removes it if `value` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetEnv(name: *const c_char, value: *const c_char) -> c_int {
    guard(|| {
        let value = (!value.is_null()).then(|| os_text(value)).transpose()?;
        library::set_variable(os_text(name)?, value)
    })
}

/// Gets an environment variable of the process, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetEnv(name: *const c_char, value: *mut *const c_char) -> c_int {
    let out = Out::new(value);
    guard(|| out.set(library::variable(text(name)?)))
}

/// Always fails: TVM's bridge passes C++ objects, which a C interface cannot take.
#[unsafe(no_mangle)]
pub extern "C" fn MXTVMBridge(_pregister: *mut c_void) -> c_int {
    guard(|| bail!(NotImplemented: "MXTVMBridge needs TVM's C++ ABI, which this library does not have"))
}
