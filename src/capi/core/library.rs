//! The library as a whole: its features, threads, seeds, devices and environment.

use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::sync::LazyLock;

use mxide_kernels::Isa;
use mxide_runtime::NumpyShape;
pub use mxide_runtime::wait_all;

use crate::boundary::prelude::*;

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
        // Programs ask for LAPACK and OpenCV to learn whether `linalg` and `image` work, and they do.
        b"DIST_KVSTORE" | b"LAPACK" | b"OPENCV" => true,
        // It moves the Python front end to the 64-bit functions, where it mishandles bfloat16.
        b"INT64_TENSOR_SIZE" => std::env::var("MXIDE_LARGE_TENSORS").is_ok_and(|value| value == "1"),
        _ => false,
    }
}

pub fn features() -> Forever<LibFeature> {
    static LIST: LazyLock<Forever<LibFeature>> = LazyLock::new(|| {
        Forever::new(FEATURES.map(|name| LibFeature { name: name.as_ptr(), enabled: has_feature(name) }))
    });
    *LIST
}

/// Lines with the version, the instruction set, and the numbers of threads and GPUs.
pub fn describe() -> String {
    let version = env!("CARGO_PKG_VERSION");
    let isa = Isa::current();
    let threads = mxide_engine::thread_count();
    format!("mxide: {version}\ninstruction set: {isa:?}\nthreads: {threads}\nGPUs: {}", gpu_count())
}

/// Seeds one device's generator, or those of all.
pub fn seed(seed: c_int, device: Option<Device>) -> Result<()> {
    mxide_graph::random::seed(seed as u32, device.map(available).transpose()?);
    Ok(())
}

/// As in OpenMP, a count that is not positive means one.
pub fn set_thread_count(count: c_int) -> Result<()> {
    mxide_engine::set_thread_count(count.max(1) as usize);
    Ok(())
}

/// Gives the previous size.
pub fn set_bulk_size(size: c_int) -> c_int {
    thread_local!(static BULK_SIZE: Cell<c_int> = const { Cell::new(0) });
    BULK_SIZE.replace(size)
}

pub fn gpu_count() -> usize {
    mxide_cuda::gpu_count()
}

/// The free bytes, and the total.
pub fn gpu_memory(id: c_int) -> Result<[u64; 2]> {
    Ok(crate::rtc::gpu_at(id)?.memory()?.map(|bytes| bytes as u64))
}

pub fn empty_cache(device: Device) -> Result<()> {
    if device.is_gpu() {
        return mxide_cuda::Gpu::get(device)?.session(|session| session.empty_pool());
    }
    mxide_tensor::empty_pool();
    Ok(())
}

pub fn numpy_shape() -> c_int {
    NumpyShape::current() as c_int
}

/// Gives the previous setting. As in MXNet, a code that names none changes nothing.
pub fn set_numpy_shape(code: c_int) -> c_int {
    let settings = [NumpyShape::Off, NumpyShape::ThisThread, NumpyShape::Everywhere];
    let setting = settings.into_iter().find(|&setting| setting as c_int == code);
    setting.map_or_else(NumpyShape::current, NumpyShape::set) as c_int
}

/// As in MXNet, a name that no variable can have is ignored.
///
/// # Safety
/// As with `setenv`, the caller answers for other threads that read the environment.
pub unsafe fn set_variable(name: &OsStr, value: Option<&OsStr>) -> Result<()> {
    if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
        return Ok(());
    }
    // SAFETY: the caller's.
    unsafe { value.map_or_else(|| std::env::remove_var(name), |value| std::env::set_var(name, value)) };
    Ok(())
}

/// The environment's own string, which lasts until the variable is set again; or null.
pub fn variable(name: &str) -> *const c_char {
    mxide_sys::environment::variable(&c_string(name))
}
