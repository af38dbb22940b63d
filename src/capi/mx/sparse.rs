//! Making sparse arrays, and reading their parts.

use mxide_runtime::Array;
use mxide_tensor::{Format, OwnedTensor, SparseTensor, Spec};

use crate::boundary::prelude::*;

/// # Safety
/// `dims` is null, or holds as many items as `ranks` add up to.
unsafe fn index_shapes<D: Integer>(ranks: &[impl Integer], dims: *const D) -> Result<Vec<Spec>> {
    let ranks: Vec<i64> = ranks.iter().map(|&rank| rank.into()).collect();
    ensure!(ranks.iter().all(|&rank| rank == 1), "index arrays are vectors, but their ranks are {ranks:?}");
    // SAFETY: the caller's.
    let lens = unsafe { items(dims, ranks.len()) }?;
    lens.iter().map(|&len| Ok(Spec::new(shape_of(&[len])?, DType::I64))).collect()
}

fn create(
    format: c_int,
    spec: Spec,
    device: Device,
    index_types: &[c_int],
    indices: Vec<Spec>,
) -> Result<NDArrayHandle> {
    let format = Format::from_code(format)?;
    let fits = format.is_sparse() && index_types == vec![DType::I64.code(); format.index_count()];
    ensure!(fits, "a {format} array cannot have index arrays of the types {index_types:?}; they must be int64");
    format.check(&spec)?;
    let count = indices[indices.len() - 1].shape[0];
    let tensor = if count == 0 {
        SparseTensor::zeros(format, spec)?
    } else {
        let values = Spec::new(mxide_tensor::sparse::cell_shape(format, &spec.shape, count), spec.dtype);
        let indices = indices.into_iter().map(OwnedTensor::zeroed).collect::<Result<_>>()?;
        SparseTensor::new(format, spec, OwnedTensor::zeroed(values)?, indices)?
    };
    Ok(register(NDArray::from(Array::sparse(tensor, available(device)?))))
}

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
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let spec = Spec::new(shape_of(items(shape, ndim)?)?, DType::from_code(dtype)?);
        let indices = index_shapes(items(aux_ndims, num_aux)?, aux_shape)?;
        out.set(create(storage_type, spec, Device::new(dev_type, dev_id)?, items(aux_type, num_aux)?, indices)?)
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
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let spec = Spec::new(shape_of(items(shape, ndim)?)?, DType::from_code(dtype)?);
        let indices = index_shapes(items(aux_ndims, num_aux)?, aux_shape)?;
        out.set(create(storage_type, spec, Device::new(dev_type, dev_id)?, items(aux_type, num_aux)?, indices)?)
    })
}

/// A dense copy of an index array, or of the values if `which` is `None`.
pub(crate) fn part(array: &Array, which: Option<usize>) -> Result<Array> {
    array.read_sparse(|sparse| {
        Array::copy_of(which.map_or(Ok(sparse.values()), |which| sparse.index_array(which))?, array.device())
    })
}

fn index_array(i: i64) -> Result<usize> {
    i.try_into().map_err(|_| error!("there is no index array {i}"))
}

/// Gets the type of a sparse array's index array `i`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType(handle: NDArrayHandle, i: u32, out_type: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXNDArrayGetAuxType64(handle, i.into(), out_type) }
}

/// As `MXNDArrayGetAuxType`, with a 64-bit number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType64(handle: NDArrayHandle, i: i64, out_type: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_type) };
    guard(|| {
        let format = lookup::<NDArray>(handle)?.array()?.format();
        ensure!(index_array(i)? < format.index_count(), "a {format} array has no index array {i}");
        out.set(DType::I64.code())
    })
}

/// Makes a copy of a sparse array's index array `i`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray(handle: NDArrayHandle, i: u32, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXNDArrayGetAuxNDArray64(handle, i.into(), out) }
}

/// As `MXNDArrayGetAuxNDArray`, with a 64-bit number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray64(handle: NDArrayHandle, i: i64, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(NDArray::from(part(&lookup::<NDArray>(handle)?.array()?, Some(index_array(i)?))?))))
}

/// Makes a copy of the values that an array stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDataNDArray(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| {
        let array = lookup::<NDArray>(handle)?.array()?;
        let copy = || array.read(|dense| Array::copy_of(dense, array.device()));
        out.set(register(NDArray::from(if array.format().is_sparse() { part(&array, None) } else { copy() }?)))
    })
}

/// Fails unless a sparse array's parts have fitting sizes and, with `full_check`, indices that are in range and ascend.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCheckFormat(handle: NDArrayHandle, full_check: bool) -> c_int {
    guard(|| match lookup::<NDArray>(handle)?.array()? {
        array if array.format().is_sparse() => array.read_sparse(|sparse| sparse.check_format(full_check)),
        _ => Ok(()),
    })
}
