//! A GPU's memory, and kernels that programs bring as CUDA source.

use mxide_capi_core::library;
use mxide_capi_core::rtc::{Kernel, Launch, Source, gpu_at};

use crate::prelude::*;

/// Gets a GPU's free and total memory, in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation64(dev: c_int, free_mem: *mut u64, total_mem: *mut u64) -> c_int {
    let outs = [Out::new(free_mem), Out::new(total_mem)];
    guard(|| outs.into_iter().zip(library::gpu_memory(dev)?).try_for_each(|(out, bytes)| out.set(bytes)))
}

/// As `MXGetGPUMemoryInformation64`, with at most `INT_MAX`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetGPUMemoryInformation(dev: c_int, free_mem: *mut c_int, total_mem: *mut c_int) -> c_int {
    let outs = [Out::new(free_mem), Out::new(total_mem)];
    guard(|| {
        let capped = library::gpu_memory(dev)?.map(|bytes| bytes.try_into().unwrap_or(c_int::MAX));
        outs.into_iter().zip(capped).try_for_each(|(out, bytes)| out.set(bytes))
    })
}

/// Compiles the body of a kernel. Each name is a `float` array in it, with the constants `NAME_ndim` and `NAME_dims`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCreate(
    name: *mut c_char,
    num_input: u32,
    num_output: u32,
    input_names: *mut *mut c_char,
    output_names: *mut *mut c_char,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    kernel: *mut c_char,
    out: *mut RtcHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let names = [texts(input_names.cast(), num_input)?, texts(output_names.cast(), num_output)?].concat();
        let arrays = arrays(&[items(inputs, num_input)?, items(outputs, num_output)?].concat())?;
        out.set(register(Kernel::from_body(text(name)?, text(kernel)?, &names, &arrays, num_input as usize)?))
    })
}

/// Runs a kernel from `MXRtcCreate`, on the GPU of its last array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcPush(
    handle: RtcHandle,
    num_input: u32,
    num_output: u32,
    inputs: *mut NDArrayHandle,
    outputs: *mut NDArrayHandle,
    gridDimX: u32,
    gridDimY: u32,
    gridDimZ: u32,
    blockDimX: u32,
    blockDimY: u32,
    blockDimZ: u32,
) -> c_int {
    let grid = [gridDimX, gridDimY, gridDimZ];
    let block = [blockDimX, blockDimY, blockDimZ];
    guard(|| {
        let handles = [items(inputs, num_input)?, items(outputs, num_output)?].concat();
        lookup::<Kernel>(handle)?.call_with_arrays(&handles, Launch { grid, block, shared_bytes: 0 })
    })
}

/// Frees a kernel from `MXRtcCreate`.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcFree(handle: RtcHandle) -> c_int {
    guard(|| free::<Kernel>(handle))
}

/// Compiles CUDA source. `exports` names the kernels that are templates, or not `extern "C"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleCreate(
    source: *const c_char,
    num_options: c_int,
    options: *mut *const c_char,
    num_exports: c_int,
    exports: *mut *const c_char,
    out: *mut CudaModuleHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let options = texts(options, num_options)?;
        let exports = texts(exports, num_exports)?;
        out.set(register(Source::new(text(source)?.into(), &options, &exports, gpu_at(0)?)?))
    })
}

/// Frees a module. Its kernels stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaModuleFree(handle: CudaModuleHandle) -> c_int {
    guard(|| free::<Source>(handle))
}

/// Finds a kernel in a module, and gives its signature.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCreate(
    handle: CudaModuleHandle,
    name: *const c_char,
    num_args: c_int,
    is_ndarray: *mut c_int,
    is_const: *mut c_int,
    arg_types: *mut c_int,
    out: *mut CudaKernelHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let [is_array, is_const, codes] = [is_ndarray, is_const, arg_types].map(|list| items(list, num_args));
        out.set(register(Kernel::find(lookup(handle)?, text(name)?, is_array?, is_const?, codes?)?))
    })
}

/// Frees a module's kernel.
#[unsafe(no_mangle)]
pub extern "C" fn MXRtcCudaKernelFree(handle: CudaKernelHandle) -> c_int {
    guard(|| free::<Kernel>(handle))
}

/// Runs a module's kernel. Each argument is an array's handle, or points to a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCall(
    handle: CudaKernelHandle,
    dev_id: c_int,
    args: *mut *mut c_void,
    grid_dim_x: u32,
    grid_dim_y: u32,
    grid_dim_z: u32,
    block_dim_x: u32,
    block_dim_y: u32,
    block_dim_z: u32,
    shared_mem: u32,
) -> c_int {
    let grid = [grid_dim_x, grid_dim_y, grid_dim_z];
    let block = [block_dim_x, block_dim_y, block_dim_z];
    guard(|| {
        let kernel = lookup::<Kernel>(handle)?;
        let arguments = items(args, kernel.parameter_count())?;
        kernel.call(gpu_at(dev_id)?, arguments, Launch { grid, block, shared_bytes: shared_mem })
    })
}
