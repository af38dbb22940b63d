//! Making sparse arrays, and reading their parts.

use mxide_capi_core::{arrays, sparse};

use crate::prelude::*;

/// Makes a sparse array. `storage_type` 1 is row_sparse, whose index array holds the rows; 2 is csr, whose index arrays
/// hold where each row starts, and the columns. `MXNDArraySyncCopyFromNDArray` sets the parts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx(
    storage_type: c_int,
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    aux_ndims: *mut u32,
    aux_shape: *const u32,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let spec = arrays::spec_of(items(shape, ndim)?, dtype)?;
        let indices = sparse::index_specs(num_aux, aux_type, aux_ndims, aux_shape)?;
        out.set(sparse::create(storage_type, spec, Device::new(dev_type, dev_id)?, indices)?)
    })
}

/// As `MXNDArrayCreateSparseEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx64(
    storage_type: c_int,
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    aux_ndims: *mut c_int,
    aux_shape: *const i64,
    out: *mut NDArrayHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let spec = arrays::spec_of(items(shape, ndim)?, dtype)?;
        let indices = sparse::index_specs(num_aux, aux_type, aux_ndims, aux_shape)?;
        out.set(sparse::create(storage_type, spec, Device::new(dev_type, dev_id)?, indices)?)
    })
}

/// Gets the type of a sparse array's index array `i`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType(handle: NDArrayHandle, i: u32, out_type: *mut c_int) -> c_int {
    let out = Out::new(out_type);
    guard(|| out.set(sparse::index_type(&*lookup(handle)?, i.into())?))
}

/// As `MXNDArrayGetAuxType`, with a 64-bit number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType64(handle: NDArrayHandle, i: i64, out_type: *mut c_int) -> c_int {
    let out = Out::new(out_type);
    guard(|| out.set(sparse::index_type(&*lookup(handle)?, i)?))
}

/// Makes a copy of a sparse array's index array `i`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray(handle: NDArrayHandle, i: u32, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(sparse::copy_of_indices(&*lookup(handle)?, i.into())?))
}

/// As `MXNDArrayGetAuxNDArray`, with a 64-bit number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray64(handle: NDArrayHandle, i: i64, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(sparse::copy_of_indices(&*lookup(handle)?, i)?))
}

/// Makes a copy of the values that an array stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDataNDArray(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(sparse::copy_of_values(&array(handle)?)?))
}

/// Fails unless a sparse array's parts have fitting sizes and, with `full_check`, indices that are in range and ascend.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCheckFormat(handle: NDArrayHandle, full_check: bool) -> c_int {
    guard(|| sparse::check_format(&array(handle)?, full_check))
}
