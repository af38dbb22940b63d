//! The library as a whole: errors, version, features, threads, seeds and devices.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::LazyLock;

use mxide_kernels::Isa;
use mxide_runtime::NumpyShape;

use crate::boundary::prelude::*;

/// The message of this thread's last failed call. Every function that returns `int` gives 0, or -1 for a failure.
#[unsafe(no_mangle)]
pub extern "C" fn MXGetLastError() -> *const c_char {
    last_error()
}

/// Gets the MXNet version whose interface this is, as `major * 10000 + minor * 100 + patch`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetVersion(out: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(mxide_graph::VERSION))
}

const FEATURES: [&CStr; 32] = [
    c"CUDA",
    c"CUDNN",
    c"NCCL",
    c"CUDA_RTC",
    c"TENSORRT",
    c"CPU_SSE",
    c"CPU_SSE2",
    c"CPU_SSE3",
    c"CPU_SSE4_1",
    c"CPU_SSE4_2",
    c"CPU_SSE4A",
    c"CPU_AVX",
    c"CPU_AVX2",
    c"OPENMP",
    c"SSE",
    c"F16C",
    c"JEMALLOC",
    c"BLAS_OPEN",
    c"BLAS_ATLAS",
    c"BLAS_MKL",
    c"BLAS_APPLE",
    c"LAPACK",
    c"MKLDNN",
    c"OPENCV",
    c"CAFFE",
    c"PROFILER",
    c"DIST_KVSTORE",
    c"CXX14",
    c"INT64_TENSOR_SIZE",
    c"SIGNAL_HANDLER",
    c"DEBUG",
    c"TVM_OP",
];

fn has_feature(name: &CStr) -> bool {
    match name.to_bytes() {
        b"CPU_SSE" | b"CPU_SSE2" => cfg!(target_arch = "x86_64"),
        b"CPU_AVX" | b"CPU_AVX2" => Isa::current() >= Isa::Avx2,
        b"CUDA" | b"CUDNN" | b"CUDA_RTC" => mxide_cuda::has_driver(),
        b"DIST_KVSTORE" => true,
        // It moves the Python front end to the 64-bit functions, where it mishandles bfloat16.
        b"INT64_TENSOR_SIZE" => std::env::var("MXIDE_LARGE_TENSORS").is_ok_and(|value| value == "1"),
        _ => false,
    }
}

/// Lists MXNet's optional features, and whether this library has each. The list stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLibInfoFeatures(libFeature: *mut *const LibFeature, size: *mut usize) -> c_int {
    struct Features([LibFeature; FEATURES.len()]);
    // SAFETY: the pointers are to constant strings.
    unsafe impl Send for Features {}
    // SAFETY: as for `Send`.
    unsafe impl Sync for Features {}
    static LIST: LazyLock<Features> =
        LazyLock::new(|| Features(FEATURES.map(|name| LibFeature { name: name.as_ptr(), enabled: has_feature(name) })));
    // SAFETY: the header's contract.
    let (features, size) = unsafe { (Out::new(libFeature), Out::new(size)) };
    guard(|| features.set(LIST.0.as_ptr()).and(size.set(FEATURES.len())))
}

/// Seeds the random generators of all devices.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeed(seed: c_int) -> c_int {
    guard(|| mxide_graph::random::seed(seed as u32, None))
}

/// Seeds one device's random generator.
#[unsafe(no_mangle)]
pub extern "C" fn MXRandomSeedContext(seed: c_int, dev_type: c_int, dev_id: c_int) -> c_int {
    guard(|| mxide_graph::random::seed(seed as u32, Some(available(Device::new(dev_type, dev_id)?)?)))
}

/// Waits for all work, as a program should before it exits. The library stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn MXNotifyShutdown() -> c_int {
    guard(mxide_runtime::wait_all)
}

/// Sets how many threads one operator may use.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetNumOMPThreads(thread_num: c_int) -> c_int {
    guard(|| {
        ensure!(thread_num > 0, "the number of threads must be positive, but is {thread_num}");
        mxide_engine::set_thread_count(thread_num as usize);
        Ok(())
    })
}

/// Sets this thread's bulk size, and gets the previous one. It is only remembered: small operations always run at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEngineSetBulkSize(bulk_size: c_int, prev_bulk_size: *mut c_int) -> c_int {
    thread_local!(static BULK_SIZE: Cell<c_int> = const { Cell::new(0) });
    // SAFETY: the header's contract.
    let previous = unsafe { Out::new(prev_bulk_size) };
    guard(|| previous.set(BULK_SIZE.replace(bulk_size)))
}

/// Gets the number of GPUs that the library can use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUCount(out: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(mxide_cuda::gpu_count() as c_int))
}

/// Returns a device's idle memory to the system.
#[unsafe(no_mangle)]
pub extern "C" fn MXStorageEmptyCache(dev_type: c_int, dev_id: c_int) -> c_int {
    guard(|| match Device::new(dev_type, dev_id)? {
        device if device.is_gpu() => mxide_cuda::Gpu::get(device)?.session(|session| session.empty_pool()),
        _ => {
            mxide_tensor::empty_pool();
            Ok(())
        }
    })
}

/// Gets where NumPy's shape semantics apply: 0 nowhere, 1 on this thread, 2 everywhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXIsNumpyShape(curr: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let current = unsafe { Out::new(curr) };
    guard(|| current.set(NumpyShape::current() as c_int))
}

/// Sets what `MXIsNumpyShape` gets, and gets the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetIsNumpyShape(is_np_shape: c_int, prev: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let previous = unsafe { Out::new(prev) };
    guard(|| {
        let settings = [NumpyShape::Off, NumpyShape::ThisThread, NumpyShape::Everywhere];
        let setting = settings.into_iter().find(|&setting| setting as c_int == is_np_shape);
        previous
            .set(setting.ok_or_else(|| error!("is_np_shape must be 0, 1 or 2, but is {is_np_shape}"))?.set() as c_int)
    })
}

/// Sets an environment variable of the process, or removes it if `value` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetEnv(name: *const c_char, value: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let (name, value) = unsafe { (text(name), optional_text(value)) };
    guard(|| {
        let (name, value) = (name?, value?);
        ensure!(!name.is_empty() && !name.contains('='), "{name:?} cannot name an environment variable");
        // SAFETY: as with `setenv`, the caller answers for other threads that read the environment.
        unsafe { value.map_or_else(|| std::env::remove_var(name), |value| std::env::set_var(name, value)) };
        Ok(())
    })
}

/// Gets an environment variable of the process, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetEnv(name: *const c_char, value: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let (name, value) = unsafe { (text(name), Out::new(value)) };
    guard(|| value.set(std::env::var_os(name?).map_or(std::ptr::null(), |text| keep_text(&text.to_string_lossy()))))
}

/// Always fails: TVM's bridge passes C++ objects, which a C interface cannot take.
#[unsafe(no_mangle)]
pub extern "C" fn MXTVMBridge(_pregister: *mut c_void) -> c_int {
    guard(|| bail!(NotImplemented: "MXTVMBridge needs TVM's C++ ABI, which this library does not have"))
}
