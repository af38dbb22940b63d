//! Sharing an array's memory with other libraries (DLPack) and with other processes.

use std::ptr::NonNull;

use mxide_cuda::{Gpu, GpuBuffer};
use mxide_runtime::Array;
use mxide_tensor::{Buffer, OwnedTensor, Spec};

use crate::boundary::prelude::*;

const DL_CPU: c_int = 1;
const DL_GPU: c_int = 2;
const DL_CPU_PINNED: c_int = 3;

/// DLPack's `DLManagedTensor`, with its nested structs laid flat.
#[repr(C)]
#[derive(Clone, Copy)]
struct Managed {
    data: *mut u8,
    device: [c_int; 2],
    ndim: c_int,
    code_and_bits: [u8; 2],
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

fn code_and_bits(dtype: DType) -> [u8; 2] {
    match dtype {
        DType::Bool => [1, 1],
        DType::U8 => [1, 8],
        DType::BF16 => [4, 16],
        _ => [if dtype.is_float() { 2 } else { 0 }, 8 * dtype.size() as u8],
    }
}

/// A tensor that we have lent out, and what keeps it valid.
#[repr(C)]
struct Lent {
    managed: Managed,
    _dims: Vec<i64>,
    _array: Array,
}

unsafe extern "C" fn take_back(managed: *mut Managed) {
    // SAFETY: this is only the deleter of a `Lent`, and callers may have copied the struct but not its manager.
    drop(unsafe { Box::from_raw((*managed).manager.cast::<Lent>()) });
}

/// Lends an array out as a `DLManagedTensor`, whose deleter the receiver calls. Wait for the array first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayToDLPack(handle: NDArrayHandle, out_dlpack: *mut DLManagedTensorHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_dlpack) };
    guard(|| {
        let array = lookup::<NDArray>(handle)?.array()?;
        let (ndim, mut dims) = dims_of::<c_int, i64>(Some(array.shape()))?;
        let managed = Managed {
            data: array.expose()?,
            device: [if array.is_on_gpu() { DL_GPU } else { DL_CPU }, array.device().id()],
            ndim,
            code_and_bits: code_and_bits(array.spec().dtype),
            lanes: 1,
            shape: dims.as_mut_ptr(),
            strides: std::ptr::null_mut(),
            byte_offset: 0,
            manager: std::ptr::null_mut(),
            deleter: Some(take_back),
        };
        let lent = Box::leak(Box::new(Lent { managed, _dims: dims, _array: array }));
        lent.managed.manager = std::ptr::from_mut(lent).cast();
        out.set(lent.managed.manager)
    })
}

/// A tensor that we have borrowed: the lender's struct, or our copy of it.
struct Borrowed {
    managed: *mut Managed,
    _copy: Option<Box<Managed>>,
}

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl Send for Borrowed {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Borrowed {}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // SAFETY: the struct is valid until its deleter has been called.
        unsafe { MXNDArrayCallDLPackDeleter(self.managed.cast()) };
    }
}

/// An array whose elements can change unseen.
fn foreign_array(spec: Spec, buffer: Buffer, device: Device) -> Result<NDArrayHandle> {
    let array = Array::holding(OwnedTensor { spec, buffer }, device);
    array.expose()?;
    Ok(register(NDArray::from(array)))
}

/// Makes an array of a row-major `DLManagedTensor`'s memory, and calls its deleter when that is no longer used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPack(dlpack: DLManagedTensorHandle, out_handle: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXNDArrayFromDLPackEx(dlpack, false, out_handle) }
}

/// As `MXNDArrayFromDLPack`. With `transient_handle` the struct is copied, so that the caller may free it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPackEx(
    dlpack: DLManagedTensorHandle,
    transient_handle: bool,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (out, tensor) = (Out::new(out_handle), items(dlpack.cast::<Managed>(), 1)?[0]);
        ensure!(
            [DL_CPU, DL_GPU, DL_CPU_PINNED].contains(&tensor.device[0]),
            "DLPack device type {} is neither the CPU nor CUDA",
            tensor.device[0]
        );
        let dtype =
            DType::ALL.into_iter().find(|&dtype| code_and_bits(dtype) == tensor.code_and_bits && tensor.lanes == 1);
        let dtype = dtype.ok_or_else(|| error!("no dtype has the DLPack code and bits {:?}", tensor.code_and_bits))?;
        let spec = Spec::new(shape_of(items(tensor.shape, tensor.ndim)?)?, dtype);
        spec.check()?;
        let (strides, dense) =
            (items(tensor.strides, if tensor.strides.is_null() { 0 } else { tensor.ndim })?, spec.shape.strides());
        let is_dense =
            strides.iter().enumerate().all(|(axis, &stride)| spec.shape[axis] == 1 || stride == dense[axis] as i64);
        ensure!(is_dense || spec.bytes() == 0, "the strides {strides:?} are not those of a row-major {}", spec.shape);
        let start = NonNull::new(tensor.data.wrapping_add(tensor.byte_offset as usize))
            .or((spec.bytes() == 0).then(|| NonNull::<u64>::dangling().cast()));
        let start = start
            .filter(|start| start.addr().get() % dtype.size() == 0)
            .ok_or_else(|| error!("the data is null or misaligned"))?;
        let gpu = (tensor.device[0] == DL_GPU).then(|| Gpu::get(Device::new(DL_GPU, tensor.device[1])?)).transpose()?;
        let mut copy = transient_handle.then(|| Box::new(tensor));
        let owner = Borrowed { managed: copy.as_deref_mut().map_or(dlpack.cast(), std::ptr::from_mut), _copy: copy };
        if let Some(gpu) = gpu {
            let buffer = GpuBuffer::from_foreign(gpu, start.addr().get() as u64, Box::new(owner));
            return out.set(register(NDArray::from(Array::holding_on_gpu(buffer, spec, gpu.device))));
        }
        let buffer = Buffer::from_foreign(start, spec.bytes(), Box::new(owner));
        out.set(foreign_array(spec, buffer, Device::CPU)?)
    })
}

/// Calls a `DLManagedTensor`'s deleter, if it has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCallDLPackDeleter(dlpack: DLManagedTensorHandle) -> c_int {
    let managed = dlpack.cast::<Managed>();
    // SAFETY: the header's contract.
    unsafe { managed.as_ref().and_then(|managed| managed.deleter).inspect(|delete| delete(managed)) };
    0
}

/// Gets this process's id, and a file descriptor for an array's memory, which stays open as long as the array. An array
/// that is not on the `cpu_shared` device is copied, and then the descriptor lasts until this thread asks for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetSharedMemHandle(
    handle: NDArrayHandle,
    shared_pid: *mut c_int,
    shared_id: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (process, descriptor) = unsafe { (Out::new(shared_pid), Out::new(shared_id)) };
    guard(|| {
        let mut array = lookup::<NDArray>(handle)?.array()?;
        if array.descriptor()?.is_none() {
            let copy = Array::new(array.spec().clone(), Device::SHARED)?;
            mxide_runtime::invoke_by_name("_copy", &[], &[&array.into()], &[&copy.clone().into()])?;
            keep(vec![copy.clone()]);
            array = copy;
        }
        descriptor.set(array.descriptor()?.ok_or_else(|| error!("the array cannot be shared"))?)?;
        process.set(std::process::id() as c_int)
    })
}

/// # Safety
/// As for [`Buffer::from_descriptor`].
unsafe fn from_shared(descriptor: c_int, dims: &[impl Integer], dtype: c_int) -> Result<NDArrayHandle> {
    let spec = Spec::new(shape_of(dims)?, DType::from_code(dtype)?);
    spec.check()?;
    // SAFETY: the caller's.
    let buffer = unsafe { Buffer::from_descriptor(descriptor, spec.bytes()) }?;
    foreign_array(spec, buffer, Device::SHARED)
}

/// Makes an array of the memory behind this process's copy of such a descriptor, which the array closes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMem(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const u32,
    ndim: u32,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe { Out::new(out).set(from_shared(shared_id, items(shape, ndim)?, dtype)?) })
}

/// As `MXNDArrayCreateFromSharedMem`, with signed dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMemEx(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const c_int,
    ndim: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe { Out::new(out).set(from_shared(shared_id, items(shape, ndim)?, dtype)?) })
}
