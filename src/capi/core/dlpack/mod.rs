//! Sharing an array's memory with other libraries.

mod abi;

use std::ptr::NonNull;

use abi::{DL_CPU, DL_GPU, DlTensor, Managed, code_and_bits};
pub use abi::{Unversioned, Versioned};
use mxide_cuda::{Gpu, View};
use mxide_runtime::invoke_by_name;
use mxide_tensor::{Buffer, OwnedTensor, Spec};

use crate::boundary::prelude::*;
use crate::sparse;

/// A tensor that we have lent out, and what keeps it valid.
#[repr(C)]
struct Lent<M> {
    managed: M,
    _dims: Vec<i64>,
    _array: Array,
}

unsafe extern "C-unwind" fn take_back<M: Managed>(managed: *mut M) {
    // SAFETY: this is only the deleter of a `Lent`, and callers may have copied the struct but not its manager.
    drop(unsafe { Box::from_raw((*managed).manager().cast::<Lent<M>>()) });
}

/// A sparse array lends a copy of its values, since its own move when it changes.
pub fn lend<M: Managed>(mut array: Array) -> Result<*mut c_void> {
    if array.format().is_sparse() {
        array = sparse::part(&array, None)?;
    }
    let (ndim, mut dims) = dims_of::<c_int, i64>(Some(array.shape()))?;
    let tensor = DlTensor {
        data: array.expose()?,
        device: [if array.is_on_gpu() { DL_GPU } else { DL_CPU }, array.device().id()],
        ndim,
        code_and_bits: code_and_bits(array.spec().dtype),
        lanes: 1,
        shape: dims.as_mut_ptr(),
        strides: std::ptr::null_mut(),
        byte_offset: 0,
    };
    // The struct holds its own address, so it gets its place before its contents.
    let place = Box::into_raw(Box::<Lent<M>>::new_uninit()).cast::<Lent<M>>();
    let managed = M::new(tensor, place.cast(), take_back::<M>);
    // SAFETY: the place was allocated for this type just above.
    unsafe { place.write(Lent { managed, _dims: dims, _array: array }) };
    Ok(place.cast())
}

/// # Safety
/// The pointer is null, or to an `M` whose deleter has not been called.
pub unsafe fn delete<M: Managed>(handle: *mut c_void) {
    let managed = handle.cast::<M>();
    // SAFETY: the caller vouches for the struct, and `item` refuses null. Its deleter has not run, so it may now.
    unsafe { item(managed).ok().and_then(|managed| managed.deleter()).inspect(|delete| call_back(|| delete(managed))) };
}

/// A tensor that we have borrowed: the lender's struct, or our copy of it.
struct Borrowed<M: Managed> {
    managed: *mut M,
    copy: Option<Box<M>>,
}

// SAFETY: DLPack lets any thread call a deleter.
unsafe impl<M: Managed> Send for Borrowed<M> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<M: Managed> Sync for Borrowed<M> {}

impl<M: Managed> Drop for Borrowed<M> {
    fn drop(&mut self) {
        let (managed, copy) = (self.managed, self.copy.take());
        // NumPy's deleter needs the interpreter, which may be waiting for this very operation in order to fork.
        mxide_engine::outside_operations(move || {
            // SAFETY: the struct is valid until its deleter has been called.
            unsafe { delete::<M>(managed.cast()) };
            drop(copy);
        });
    }
}

/// An array whose elements can change unseen.
pub(crate) fn foreign_array(spec: Spec, buffer: Buffer, device: Device) -> Result<Array> {
    let array = Array::holding(OwnedTensor { spec, buffer }, device);
    array.expose()?;
    Ok(array)
}

/// An axis that is not laid out as in a row-major array, or that lies outside one such.
struct StridedAxis {
    len: usize,
    /// In bytes.
    step: isize,
}

/// The axes before the trailing ones that are row-major. There are none if the whole tensor is.
fn strided_axes(spec: &Spec, strides: &[i64]) -> Vec<StridedAxis> {
    if spec.bytes() == 0 {
        return Vec::new();
    }
    let row_major = spec.shape.strides();
    let is_strided = |&axis: &usize| spec.shape[axis] != 1 && strides[axis] != row_major[axis] as i64;
    let count = (0..strides.len()).rfind(is_strided).map_or(0, |last| last + 1);
    let step = |axis: usize| (strides[axis] as isize).wrapping_mul(spec.dtype.size() as isize);
    (0..count).map(|axis| StridedAxis { len: spec.shape[axis], step: step(axis) }).collect()
}

/// Fills `target` in row-major order, with one contiguous run for each position in `axes`.
///
/// # Safety
/// Each run lies in memory that can be read, and `target` is not empty.
unsafe fn gather(start: *const u8, axes: &[StridedAxis], target: &mut [u8]) {
    let Some((outer, inner)) = axes.split_first() else {
        // SAFETY: no axis is left, so this is one of the caller's runs. A `&mut` overlaps nothing that is read.
        return unsafe { start.copy_to_nonoverlapping(target.as_mut_ptr(), target.len()) };
    };
    for (index, part) in target.chunks_exact_mut(target.len() / outer.len).enumerate() {
        // SAFETY: the runs of this part are among the caller's.
        unsafe { gather(start.wrapping_offset(outer.step.wrapping_mul(index as isize)), inner, part) };
    }
}

/// Makes an array of a tensor's memory, or of a copy if that is strided, misaligned or read-only. The deleter is called
/// once the memory is no longer used, but not after a refusal.
///
/// # Safety
/// The pointer is null or to an `M`, which unless it is transient lasts until its deleter is called.
pub unsafe fn borrow<M: Managed>(handle: *mut c_void, is_transient: bool) -> Result<Array> {
    // SAFETY: the caller vouches for the struct, and `item` refuses null.
    let managed = unsafe { item(handle.cast::<M>()) }?;
    let tensor = managed.tensor()?;
    let device = tensor.device()?;
    // SAFETY: in a `DLTensor`, the shape and any strides have `ndim` items.
    let (spec, strides) = unsafe { (tensor.spec()?, optional_items(tensor.strides, tensor.ndim)?) };
    let axes = strided_axes(&spec, strides);
    let start = match NonNull::new(tensor.data.wrapping_add(tensor.byte_offset as usize)) {
        Some(start) => start,
        None if spec.bytes() == 0 => NonNull::<u64>::dangling().cast(),
        None => bail!("the data is null"),
    };
    let is_aligned = start.addr().get().is_multiple_of(spec.dtype.size());
    // From here on the tensor is ours to delete, so this comes after all that may refuse it.
    let take_over = || {
        let mut copy = is_transient.then(|| Box::new(managed));
        let managed = copy.as_deref_mut().map_or(handle.cast(), std::ptr::from_mut);
        Box::new(Borrowed { managed, copy })
    };

    if device.is_gpu() {
        let gpu = Gpu::get(device)?;
        ensure!(is_aligned, "the data at {start:?} is misaligned for {} on a GPU", spec.dtype);
        ensure!(axes.is_empty(), "on a GPU, the strides {strides:?} must be those of a row-major {}", spec.shape);
        let on_gpu = |owner| {
            // SAFETY: DLPack says that the memory holds the elements until the deleter is called, which is the owner's
            // to do, or else comes after the copy below has ended. The alignment was checked above.
            let memory = unsafe { View::foreign(gpu, start.addr().get() as u64, spec.clone(), owner) };
            Array::holding_on_gpu(memory, gpu.device)
        };
        if !managed.is_read_only() {
            return Ok(on_gpu(take_over()));
        }
        let copy = NDArray::from(Array::new(spec.clone(), gpu.device)?);
        invoke_by_name("_copyto", &[], &[&on_gpu(Box::new(())).into()], &[&copy])?;
        let copy = copy.array()?;
        copy.wait_to_read()?;
        drop(take_over());
        return Ok(copy);
    }

    // Kernels read whole elements in row-major order, and any array may be written.
    if is_aligned && axes.is_empty() && !managed.is_read_only() {
        // SAFETY: as for a GPU's memory.
        let buffer = unsafe { Buffer::from_foreign(start, spec.bytes(), take_over()) };
        return foreign_array(spec, buffer, device);
    }
    let copy = Array::new(spec, device)?;
    if copy.spec().bytes() > 0 {
        copy.overwrite(|target| {
            // SAFETY: the strides are the tensor's own, and it has not been deleted.
            unsafe { gather(start.as_ptr(), &axes, target.bytes) };
            Ok(())
        })?;
    }
    drop(take_over());
    Ok(copy)
}
