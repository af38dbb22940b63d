//! Sharing an array's memory with other libraries.

use std::ptr::NonNull;

use mxide_cuda::{Gpu, View};
use mxide_tensor::{Buffer, OwnedTensor, Spec};

use crate::boundary::prelude::*;
use crate::{arrays, sparse};

const DL_CPU: c_int = 1;
const DL_GPU: c_int = 2;
const DL_CPU_PINNED: c_int = 3;

/// How MXNet spelled booleans before DLPack had a code for them. Its front ends still do, in `from_numpy`.
const ONE_BIT_UNSIGNED: [u8; 2] = [1, 1];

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
        DType::Bool => [6, 8],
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

/// A sparse array lends a copy of its values, since its own move when it changes.
pub fn lend(mut array: Array) -> Result<DLManagedTensorHandle> {
    if array.format().is_sparse() {
        array = sparse::part(&array, None)?;
    }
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
    Ok(lent.managed.manager)
}

/// # Safety
/// The pointer is null, or to a `DLManagedTensor` whose deleter has not been called.
pub unsafe fn delete(tensor: DLManagedTensorHandle) {
    let managed = tensor.cast::<Managed>();
    // SAFETY: the caller vouches for the struct, and `item` refuses null. Its deleter has not run, so it may now.
    unsafe { item(managed).ok().and_then(|managed| managed.deleter).inspect(|delete| delete(managed)) };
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
        unsafe { delete(self.managed.cast()) };
    }
}

/// An array whose elements can change unseen.
pub(crate) fn foreign_array(spec: Spec, buffer: Buffer, device: Device) -> Result<Array> {
    let array = Array::holding(OwnedTensor { spec, buffer }, device);
    array.expose()?;
    Ok(array)
}

impl Managed {
    /// # Safety
    /// The shape, and the strides unless they are null, have `ndim` items.
    unsafe fn spec(&self) -> Result<Spec> {
        let wanted =
            if self.code_and_bits == ONE_BIT_UNSIGNED { code_and_bits(DType::Bool) } else { self.code_and_bits };
        let is_it = |dtype: &DType| code_and_bits(*dtype) == wanted && self.lanes == 1;
        let dtype = DType::ALL.into_iter().find(is_it);
        let dtype = dtype.ok_or_else(|| error!("no dtype has the DLPack code and bits {:?}", self.code_and_bits))?;
        // SAFETY: the caller vouches for both lists' length, and the functions refuse null or a negative length.
        let (dims, strides) = unsafe { (items(self.shape, self.ndim)?, optional_items(self.strides, self.ndim)?) };
        let spec = Spec::new(shape_of(dims)?, dtype);
        spec.check()?;
        let dense = spec.shape.strides();
        let is_dense =
            strides.iter().enumerate().all(|(axis, &stride)| spec.shape[axis] == 1 || stride == dense[axis] as i64);
        ensure!(is_dense || spec.bytes() == 0, "the strides {strides:?} are not those of a row-major {}", spec.shape);
        Ok(spec)
    }

    fn device(&self) -> Result<Device> {
        match self.device {
            [DL_CPU | DL_CPU_PINNED, _] => Ok(Device::CPU),
            [DL_GPU, id] => Device::new(Device::GPU.kind(), id),
            [kind, _] => bail!("DLPack device type {kind} is neither the CPU nor CUDA"),
        }
    }
}

/// Makes an array of a tensor's memory. The deleter is called once that is no longer used, but not after a refusal.
///
/// # Safety
/// The pointer is null or to a `DLManagedTensor`, which unless it is transient lasts until its deleter is called.
pub unsafe fn borrow(handle: DLManagedTensorHandle, is_transient: bool) -> Result<Array> {
    // SAFETY: the caller vouches for the struct, and `item` refuses null.
    let tensor = unsafe { item(handle.cast::<Managed>()) }?;
    let device = tensor.device()?;
    // SAFETY: in a `DLManagedTensor`, the shape and any strides have `ndim` items.
    let spec = unsafe { tensor.spec() }?;
    let start = match NonNull::new(tensor.data.wrapping_add(tensor.byte_offset as usize)) {
        Some(start) => start,
        None if spec.bytes() == 0 => NonNull::<u64>::dangling().cast(),
        None => bail!("the data is null"),
    };
    let is_aligned = start.addr().get().is_multiple_of(spec.dtype.size());
    let gpu = device.is_gpu().then(|| Gpu::get(device)).transpose()?;
    ensure!(is_aligned || gpu.is_none(), "the data at {start:?} is misaligned for {} on a GPU", spec.dtype);

    let mut copy = is_transient.then(|| Box::new(tensor));
    let managed = copy.as_deref_mut().map_or(handle.cast(), std::ptr::from_mut);
    let owner = Box::new(Borrowed { managed, _copy: copy });
    if let Some(gpu) = gpu {
        // SAFETY: DLPack says that the memory holds the elements until the deleter is called, which the owner does.
        // The alignment was checked above.
        let memory = unsafe { View::foreign(gpu, start.addr().get() as u64, spec, owner) };
        return Ok(Array::holding_on_gpu(memory, gpu.device));
    }
    if is_aligned {
        // SAFETY: as for a GPU's memory.
        let buffer = unsafe { Buffer::from_foreign(start, spec.bytes(), owner) };
        return foreign_array(spec, buffer, device);
    }
    // Kernels read whole elements, so they get a copy.
    let array = Array::new(spec, device)?;
    // SAFETY: the memory holds that many elements, and the owner is still alive.
    unsafe { arrays::copy_in(&array, start.as_ptr().cast(), array.shape().size()) }?;
    Ok(array)
}
