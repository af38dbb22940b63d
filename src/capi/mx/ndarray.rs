//! Making, viewing, reading and writing arrays.

use mxide_engine::parallel;
use mxide_graph::params::Dims;
use mxide_runtime::{Array, invoke_by_name};
use mxide_tensor::{OwnedTensor, Spec};

use crate::boundary::prelude::*;

fn create(
    dims: Result<&[impl Integer]>,
    device: Result<Device>,
    delay_alloc: c_int,
    dtype: c_int,
) -> Result<NDArrayHandle> {
    let array = Array::new(Spec::new(shape_of(dims?)?, DType::from_code(dtype)?), device?)?;
    Ok(register(NDArray::from(if delay_alloc == 0 { array.allocated()? } else { array })))
}

/// Makes an empty array, which takes its shape from the first operator that writes to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateNone(out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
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
    // SAFETY: the header's contract.
    unsafe { MXNDArrayCreateEx(shape, ndim, dev_type, dev_id, delay_alloc, DType::F32.code(), out) }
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
    // SAFETY: the header's contract.
    let (dims, out) = unsafe { (items(shape, ndim), Out::new(out)) };
    guard(|| out.set(create(dims, Device::new(dev_type, dev_id), delay_alloc, dtype)?))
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
    // SAFETY: the header's contract.
    let (dims, out) = unsafe { (items(shape, ndim), Out::new(out)) };
    guard(|| out.set(create(dims, Device::new(dev_type, dev_id), delay_alloc, dtype)?))
}

/// Frees a handle. The elements live on while views or queued operations use them.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArrayFree(handle: NDArrayHandle) -> c_int {
    guard(|| free::<NDArray>(handle))
}

/// Makes another handle for the same elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopyNDArray(src: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(NDArray::clone(&*lookup(src)?))))
}

fn byte_count(array: &Array, size: usize) -> Result<usize> {
    let shape = array.shape();
    ensure!(
        size == shape.size(),
        "the buffer's size is {size}, but the array of shape {shape} has {} elements",
        shape.size()
    );
    Ok(array.spec().bytes())
}

fn copy_bytes(source: &[u8], target: &mut [u8]) -> Result<()> {
    const TASK_BYTES: usize = 256 << 10;
    parallel::for_each(target.chunks_mut(TASK_BYTES).zip(source.chunks(TASK_BYTES)), |(to, from)| {
        to.copy_from_slice(from)
    });
    Ok(())
}

/// # Safety
/// `data` is null or holds `size` elements of the array's type.
pub(crate) unsafe fn copy_in(array: &Array, data: *const c_void, size: usize) -> Result<()> {
    // SAFETY: the caller's.
    let source = unsafe { items(data.cast::<u8>(), byte_count(array, size)?) }?;
    array.overwrite(
        |target| if source.as_ptr() == target.bytes.as_ptr() { Ok(()) } else { copy_bytes(source, target.bytes) },
    )
}

/// # Safety
/// `data` is null or has room for `size` elements of the array's type.
pub(crate) unsafe fn copy_out(array: &Array, data: *mut c_void, size: usize) -> Result<()> {
    // SAFETY: the caller's.
    let target = unsafe { items_mut(data.cast::<u8>(), byte_count(array, size)?) }?;
    array
        .read(|source| if source.bytes.as_ptr() == target.as_ptr() { Ok(()) } else { copy_bytes(source.bytes, target) })
}

/// Waits until the array is unused, and sets its `size` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyFromCPU(handle: NDArrayHandle, data: *const c_void, size: usize) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe { copy_in(&lookup::<NDArray>(handle)?.array()?, data, size) })
}

/// Waits until the array is computed, and copies its `size` elements out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyToCPU(handle: NDArrayHandle, data: *mut c_void, size: usize) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe { copy_out(&lookup::<NDArray>(handle)?.array()?, data, size) })
}

/// Copies one array to another, and waits for that. If one of them is sparse, its index array `i` takes its place, or
/// its values if `i` is -1.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySyncCopyFromNDArray(
    handle_dst: NDArrayHandle,
    handle_src: NDArrayHandle,
    i: c_int,
) -> c_int {
    guard(|| {
        let (target, mut source) = (lookup::<NDArray>(handle_dst)?, lookup::<NDArray>(handle_src)?.array()?);
        match (target.format().is_sparse(), source.format().is_sparse(), usize::try_from(i).ok()) {
            (true, false, which) => {
                let part = source.read(|part| OwnedTensor::converted(part, part.dtype))?;
                return target.array()?.edit_sparse(|sparse| sparse.set_part(which, part.view()));
            }
            (false, true, which) => source = super::sparse::part(&source, which)?,
            (.., which) => ensure!(which.is_none(), "part {i} needs one array to be sparse and the other dense"),
        }
        invoke_by_name("_copyto", &[], &[&source.into()], &[&target])?;
        target.array()?.wait_to_read()
    })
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
    guard(mxide_runtime::wait_all)
}

fn position(index: i64) -> Result<usize> {
    index.try_into().map_err(|_| error!(Index: "the index {index} is out of range"))
}

/// Makes a view of the positions from `slice_begin` up to `slice_end` of the first axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice(
    handle: NDArrayHandle,
    slice_begin: u32,
    slice_end: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXNDArraySlice64(handle, slice_begin.into(), slice_end.into(), out) }
}

/// As `MXNDArraySlice`, with 64-bit positions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice64(
    handle: NDArrayHandle,
    slice_begin: i64,
    slice_end: i64,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(lookup::<NDArray>(handle)?.slice(position(slice_begin)?, position(slice_end)?)?)))
}

/// Makes a view of one position of the first axis, without that axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt(handle: NDArrayHandle, idx: u32, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXNDArrayAt64(handle, idx.into(), out) }
}

/// As `MXNDArrayAt`, with a 64-bit position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt64(handle: NDArrayHandle, idx: i64, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(lookup::<NDArray>(handle)?.at(position(idx)?)?)))
}

fn reshape(handle: NDArrayHandle, codes: &[impl Integer], reverse: bool) -> Result<NDArrayHandle> {
    let (array, codes) = (lookup::<NDArray>(handle)?, Dims(codes.iter().map(|&code| code.into()).collect()));
    let shape = mxide_ops::resolve_reshape(array.array()?.shape(), &codes, reverse)?;
    Ok(register(array.reshape(shape)?))
}

/// Makes a view with another shape, in which 0 keeps a dimension and -1 is inferred.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (dims, out) = unsafe { (items(dims, ndim), Out::new(out)) };
    guard(|| out.set(reshape(handle, dims?, false)?))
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
    // SAFETY: the header's contract.
    let (dims, out) = unsafe { (items(dims, ndim), Out::new(out)) };
    guard(|| out.set(reshape(handle, dims?, reverse)?))
}

fn get_shape<R: Integer, D: Integer>(handle: NDArrayHandle, out_rank: Out<R>, out_dims: Out<*const D>) -> Result<()> {
    let (rank, dims) = dims_of(lookup::<NDArray>(handle)?.try_array().as_ref().map(Array::shape))?;
    out_dims.set(keep(dims))?;
    out_rank.set(rank)
}

/// Gets an array's shape, which stays valid until this thread asks for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShape(
    handle: NDArrayHandle,
    out_dim: *mut u32,
    out_pdata: *mut *const u32,
) -> c_int {
    // SAFETY: the header's contract.
    let (rank, dims) = unsafe { (Out::new(out_dim), Out::new(out_pdata)) };
    guard(|| get_shape(handle, rank, dims))
}

/// As `MXNDArrayGetShape`, with a rank of -1 for an empty array under NumPy's semantics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (rank, dims) = unsafe { (Out::new(out_dim), Out::new(out_pdata)) };
    guard(|| get_shape(handle, rank, dims))
}

/// As `MXNDArrayGetShapeEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx64(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const i64,
) -> c_int {
    // SAFETY: the header's contract.
    let (rank, dims) = unsafe { (Out::new(out_dim), Out::new(out_pdata)) };
    guard(|| get_shape(handle, rank, dims))
}

/// Gets the address of the elements, or null for an empty array. Wait for the array before using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetData(handle: NDArrayHandle, out_pdata: *mut *mut c_void) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_pdata) };
    guard(|| {
        out.set(lookup::<NDArray>(handle)?.try_array().map_or(Ok(std::ptr::null_mut()), |array| array.expose())?.cast())
    })
}

/// Gets the element type, or -1 for an empty array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDType(handle: NDArrayHandle, out_dtype: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_dtype) };
    guard(|| out.set(lookup::<NDArray>(handle)?.try_array().map_or(-1, |array| array.spec().dtype.code())))
}

pub(crate) fn storage_type(array: &NDArray) -> c_int {
    array.try_array().map_or(-1, |array| array.format() as c_int)
}

/// Gets the storage type: 0 for dense, 1 for row_sparse, 2 for csr, or -1 for an empty one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetStorageType(handle: NDArrayHandle, out_storage_type: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_storage_type) };
    guard(|| out.set(storage_type(&*lookup(handle)?)))
}

/// Gets the array's device, or zeros for an empty array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetContext(
    handle: NDArrayHandle,
    out_dev_type: *mut c_int,
    out_dev_id: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (kind, id) = unsafe { (Out::new(out_dev_type), Out::new(out_dev_id)) };
    guard(|| {
        let device = lookup::<NDArray>(handle)?.try_array().map(|array| array.device());
        kind.set(device.map_or(0, Device::kind)).and(id.set(device.map_or(0, Device::id)))
    })
}
