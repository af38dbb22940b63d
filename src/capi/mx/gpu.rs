//! What needs a GPU. This build has no GPU back end, so each of these fails and says so.

use crate::boundary::prelude::*;

fn refuse(what: &str) -> c_int {
    guard(|| bail!(NotImplemented: "{what} needs a GPU, and this library has no CUDA back end"))
}

/// Gets a GPU's free and total memory, in MiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation(_dev: c_int, free_mem: *mut c_int, total_mem: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let _outs = unsafe { (Out::new(free_mem), Out::new(total_mem)) };
    refuse("MXGetGPUMemoryInformation")
}

/// Gets a GPU's free and total memory, in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation64(_dev: c_int, free_mem: *mut u64, total_mem: *mut u64) -> c_int {
    // SAFETY: the header's contract.
    let _outs = unsafe { (Out::new(free_mem), Out::new(total_mem)) };
    refuse("MXGetGPUMemoryInformation64")
}

/// Compiles the body of a CUDA kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCreate(
    _name: *mut c_char,
    _num_input: u32,
    _num_output: u32,
    _input_names: *mut *mut c_char,
    _output_names: *mut *mut c_char,
    _inputs: *mut NDArrayHandle,
    _outputs: *mut NDArrayHandle,
    _kernel: *mut c_char,
    out: *mut RtcHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let _out = unsafe { Out::new(out) };
    refuse("MXRtcCreate")
}

/// Runs a kernel from `MXRtcCreate`.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcPush(
    _handle: RtcHandle,
    _num_input: u32,
    _num_output: u32,
    _inputs: *mut NDArrayHandle,
    _outputs: *mut NDArrayHandle,
    _gridDimX: u32,
    _gridDimY: u32,
    _gridDimZ: u32,
    _blockDimX: u32,
    _blockDimY: u32,
    _blockDimZ: u32,
) -> c_int {
    refuse("MXRtcPush")
}

/// Frees a kernel from `MXRtcCreate`.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcFree(_handle: RtcHandle) -> c_int {
    refuse("MXRtcFree")
}

/// Compiles CUDA source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleCreate(
    _source: *const c_char,
    _num_options: c_int,
    _options: *mut *const c_char,
    _num_exports: c_int,
    _exports: *mut *const c_char,
    out: *mut CudaModuleHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let _out = unsafe { Out::new(out) };
    refuse("MXRtcCudaModuleCreate")
}

/// Frees a module.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaModuleFree(_handle: CudaModuleHandle) -> c_int {
    refuse("MXRtcCudaModuleFree")
}

/// Finds a kernel in a module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCreate(
    _handle: CudaModuleHandle,
    _name: *const c_char,
    _num_args: c_int,
    _is_ndarray: *mut c_int,
    _is_const: *mut c_int,
    _arg_types: *mut c_int,
    out: *mut CudaKernelHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let _out = unsafe { Out::new(out) };
    refuse("MXRtcCudaKernelCreate")
}

/// Frees a module's kernel.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelFree(_handle: CudaKernelHandle) -> c_int {
    refuse("MXRtcCudaKernelFree")
}

/// Runs a module's kernel.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelCall(
    _handle: CudaKernelHandle,
    _dev_id: c_int,
    _args: *mut *mut c_void,
    _grid_dim_x: u32,
    _grid_dim_y: u32,
    _grid_dim_z: u32,
    _block_dim_x: u32,
    _block_dim_y: u32,
    _block_dim_z: u32,
    _shared_mem: u32,
) -> c_int {
    refuse("MXRtcCudaKernelCall")
}
