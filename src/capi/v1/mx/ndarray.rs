//! Making, viewing, reading and writing arrays.

use mxide_capi_core::arrays::{self, ShapeOut};
use mxide_capi_core::library;

use crate::prelude::*;

/// Makes an empty array, which takes its shape from the first operator that writes to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateNone(out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(NDArray::default())))
}

/// Makes a float32 array. `dev_type` 1 is the CPU. Unless `delay_alloc` is 0, memory is taken on first use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreate(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    delay_alloc: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let spec = arrays::spec_of(items(shape, ndim)?, DType::F32.code())?;
        out.set(arrays::create(spec, Device::new(dev_type, dev_id)?, delay_alloc != 0)?)
    })
}

/// As `MXNDArrayCreate`, with a type: 0 float32, 1 float64, 2 float16, 3 uint8, 4 int32, 5 int8, 6 int64, 7 bool,
/// 12 bfloat16.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let spec = arrays::spec_of(items(shape, ndim)?, dtype)?;
        out.set(arrays::create(spec, Device::new(dev_type, dev_id)?, delay_alloc != 0)?)
    })
}

/// As `MXNDArrayCreateEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx64(
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let spec = arrays::spec_of(items(shape, ndim)?, dtype)?;
        out.set(arrays::create(spec, Device::new(dev_type, dev_id)?, delay_alloc != 0)?)
    })
}

/// Frees a handle. The elements live on while views or queued operations use them.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayFree(handle: NDArrayHandle) -> c_int {
    guard(|| free::<NDArray>(handle))
}

/// Makes another handle for the same elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopyNDArray(src: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(NDArray::clone(&*lookup(src)?))))
}

/// Waits until the array is unused, and sets its `size` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyFromCPU(handle: NDArrayHandle, data: *const c_void, size: usize) -> c_int {
    guard(|| arrays::copy_in(&array(handle)?, data, size))
}

/// Waits until the array is computed, and copies its `size` elements out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyToCPU(handle: NDArrayHandle, data: *mut c_void, size: usize) -> c_int {
    guard(|| arrays::copy_out(&array(handle)?, data, size))
}

/// Copies one array to another, and waits for that. A dense target takes the source's shape. If one of them is sparse,
/// its index array `i` takes its place, or its values if `i` is -1.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCopyFromNDArray(
    handle_dst: NDArrayHandle,
    handle_src: NDArrayHandle,
    i: c_int,
) -> c_int {
    guard(|| arrays::copy_part(&*lookup(handle_dst)?, array(handle_src)?, i.try_into().ok()))
}

/// Waits until the array is computed, and reports any error in computing it.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitToRead(handle: NDArrayHandle) -> c_int {
    guard(|| lookup::<NDArray>(handle)?.try_array().map_or(Ok(()), |array| array.wait_to_read()))
}

/// Waits until no queued operation uses the array.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitToWrite(handle: NDArrayHandle) -> c_int {
    guard(|| lookup::<NDArray>(handle)?.try_array().map_or(Ok(()), |array| array.wait_to_write()))
}

/// Waits for all queued operations, and reports the first error that has not been reported.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayWaitAll() -> c_int {
    guard(library::wait_all)
}

/// Makes a view of the positions from `slice_begin` up to `slice_end` of the first axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice(
    handle: NDArrayHandle,
    slice_begin: u32,
    slice_end: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::slice(handle, slice_begin.into(), slice_end.into())?))
}

/// As `MXNDArraySlice`, with 64-bit positions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice64(
    handle: NDArrayHandle,
    slice_begin: i64,
    slice_end: i64,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::slice(handle, slice_begin, slice_end)?))
}

/// Makes a view of one position of the first axis, without that axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt(handle: NDArrayHandle, idx: u32, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::at(handle, idx.into())?))
}

/// As `MXNDArrayAt`, with a 64-bit position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt64(handle: NDArrayHandle, idx: i64, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::at(handle, idx)?))
}

/// Makes a view with another shape, in which 0 keeps a dimension and -1 is inferred.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::reshape(handle, items(dims, ndim)?, false)?))
}

/// Makes a view with another shape, given in the codes of the `Reshape` operator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape64(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut dim_t,
    reverse: bool,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::reshape(handle, items(dims, ndim)?, reverse)?))
}

/// Gets an array's shape, which stays as it is until this thread has asked for two more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShape(
    handle: NDArrayHandle,
    out_dim: *mut u32,
    out_pdata: *mut *const u32,
) -> c_int {
    let out = ShapeOut::new(out_dim, out_pdata);
    guard(|| out.set_from(&*lookup(handle)?))
}

/// As `MXNDArrayGetShape`, with a rank of -1 for an empty array under NumPy's semantics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const c_int,
) -> c_int {
    let out = ShapeOut::new(out_dim, out_pdata);
    guard(|| out.set_from(&*lookup(handle)?))
}

/// As `MXNDArrayGetShapeEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx64(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const i64,
) -> c_int {
    let out = ShapeOut::new(out_dim, out_pdata);
    guard(|| out.set_from(&*lookup(handle)?))
}

/// The same as `MXNDArrayGetShapeEx64`. MXNet 1.6 declares this name too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShape64(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const i64,
) -> c_int {
    let out = ShapeOut::new(out_dim, out_pdata);
    guard(|| out.set_from(&*lookup(handle)?))
}

/// Gets the address of the elements, or null for an empty array. Wait for the array before using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetData(handle: NDArrayHandle, out_pdata: *mut *mut c_void) -> c_int {
    let out = Out::new(out_pdata);
    guard(|| {
        let address = lookup::<NDArray>(handle)?.try_array().map(|array| array.expose()).transpose()?;
        out.set(address.unwrap_or_default().cast())
    })
}

/// Gets the element type, or -1 for an empty array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDType(handle: NDArrayHandle, out_dtype: *mut c_int) -> c_int {
    let out = Out::new(out_dtype);
    guard(|| out.set(lookup::<NDArray>(handle)?.try_array().map_or(-1, |array| array.spec().dtype.code())))
}

/// Gets the storage type: 0 for dense, 1 for row_sparse, 2 for csr, or -1 for an empty one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetStorageType(handle: NDArrayHandle, out_storage_type: *mut c_int) -> c_int {
    let out = Out::new(out_storage_type);
    guard(|| out.set(arrays::storage_type(&*lookup(handle)?)))
}

/// Gets the array's device, or zeros for an empty array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetContext(
    handle: NDArrayHandle,
    out_dev_type: *mut c_int,
    out_dev_id: *mut c_int,
) -> c_int {
    let kind = Out::new(out_dev_type);
    let id = Out::new(out_dev_id);
    guard(|| {
        let device = lookup::<NDArray>(handle)?.try_array().map(|array| array.device());
        kind.set(device.map_or(0, Device::kind))?;
        id.set(device.map_or(0, Device::id))
    })
}
