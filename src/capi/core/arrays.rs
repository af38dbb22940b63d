//! Making, viewing, reading, writing and saving arrays.

use std::path::Path;

use mxide_engine::parallel;
use mxide_graph::params::Dims;
use mxide_runtime::params_file::{self, Contents, Semantics};
use mxide_runtime::{NumpyShape, invoke_by_name};
use mxide_tensor::fallible;
use mxide_tensor::{OwnedTensor, Shape, Spec};

use crate::boundary::prelude::*;
use crate::sparse;

pub fn spec_of(dims: &[impl Integer], dtype: c_int) -> Result<Spec> {
    Ok(Spec::new(shape_of(dims)?, DType::from_code(dtype)?))
}

pub fn create(spec: Spec, device: Device, delays_allocation: bool) -> Result<NDArrayHandle> {
    let array = Array::new(spec, device)?;
    Ok(register_array(if delays_allocation { array } else { array.allocated()? }))
}

/// The bytes of a buffer of `size` elements, which must be as many as the array's.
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
    // A program may pass the address that it got for the array itself.
    if source.as_ptr() == target.as_ptr() {
        return Ok(());
    }
    parallel::for_each(target.chunks_mut(TASK_BYTES).zip(source.chunks(TASK_BYTES)), |(to, from)| {
        to.copy_from_slice(from)
    });
    Ok(())
}

/// # Safety
/// `data` is null or holds `size` elements of the array's type.
pub unsafe fn copy_in(array: &Array, data: *const c_void, size: usize) -> Result<()> {
    // SAFETY: the caller's.
    let source = unsafe { items(data.cast::<u8>(), byte_count(array, size)?) }?;
    array.overwrite(|target| copy_bytes(source, target.bytes))
}

/// # Safety
/// `data` is null or has room for `size` elements of the array's type.
pub unsafe fn copy_out(array: &Array, data: *mut c_void, size: usize) -> Result<()> {
    // SAFETY: the caller's.
    let target = unsafe { bytes_mut(data, byte_count(array, size)?) }?;
    array.read(|source| copy_bytes(source.bytes, target))
}

/// Copies and waits. A sparse array is represented by its index array `which`, or by its values; if both are sparse,
/// `which` is the target's.
pub fn copy_part(target: &NDArray, mut source: Array, mut which: Option<usize>) -> Result<()> {
    let is_to_sparse = target.format().is_sparse();
    if source.format().is_sparse() {
        source = sparse::part(&source, if is_to_sparse { None } else { which.take() })?;
    }
    if is_to_sparse {
        let part = source.read(|part| OwnedTensor::converted(part, part.dtype))?;
        return target.array()?.edit_sparse(|sparse| sparse.set_part(which, part.view()));
    }
    if let Some(which) = which {
        bail!("there is no index array {which}, since both arrays are dense");
    }
    if let Some(old) = target.try_array().filter(|old| old.shape() != source.shape()) {
        target.set_array(resized(&old, source.shape().clone())?);
    }
    invoke_by_name("_copyto", &[], &[&source.into()], &[target])?;
    target.array()?.wait_to_read()
}

/// An array of another shape, in the same memory if there is enough of it.
fn resized(array: &Array, shape: Shape) -> Result<Array> {
    if shape.size() <= array.shape().size() {
        return array.reshaped(shape);
    }
    Array::new(Spec::new(shape, array.spec().dtype), array.device())
}

fn position(index: i64) -> Result<usize> {
    index.try_into().map_err(|_| error!(Index: "the index {index} is out of range"))
}

pub fn slice(handle: NDArrayHandle, begin: i64, end: i64) -> Result<NDArrayHandle> {
    lookup::<NDArray>(handle)?.slice(position(begin)?, position(end)?).map(register)
}

pub fn at(handle: NDArrayHandle, index: i64) -> Result<NDArrayHandle> {
    lookup::<NDArray>(handle)?.at(position(index)?).map(register)
}

/// The codes are those of the `Reshape` operator.
pub fn reshape(handle: NDArrayHandle, codes: &[impl Integer], reverse: bool) -> Result<NDArrayHandle> {
    let array = lookup::<NDArray>(handle)?;
    let codes = Dims(codes.iter().map(|&code| code.into()).collect());
    let shape = mxide_ops::resolve_view(array.array()?.shape(), &codes, reverse)?;
    array.reshape(shape).map(register)
}

/// Where an array's rank and dimensions go.
pub struct ShapeOut<'a, R: Integer, D> {
    rank: Out<'a, R>,
    dims: Out<'a, *const D>,
    site: Site,
}

impl<R: Integer, D: Integer> ShapeOut<'_, R, D> {
    /// # Safety
    /// As for [`Out::new`].
    #[track_caller]
    pub unsafe fn new(rank: *mut R, dims: *mut *const D) -> Self {
        // SAFETY: the caller's.
        unsafe { Self { rank: Out::new(rank), dims: Out::new(dims), site: Site::here() } }
    }

    pub fn set_from(self, array: &NDArray) -> Result<()> {
        let (rank, dims) = dims_of(array.try_array().as_ref().map(Array::shape))?;
        // In MXNet, asking for a shape without dimensions leaves the earlier ones as they are.
        let site = if dims.is_empty() { Site::here() } else { self.site };
        self.dims.set(site.keep(|arena| arena.items(&dims)))?;
        self.rank.set(rank)
    }
}

pub fn storage_type(array: &NDArray) -> c_int {
    array.try_array().map_or(-1, |array| array.format() as c_int)
}

fn semantics() -> Semantics {
    match NumpyShape::current() {
        NumpyShape::Off => Semantics::Legacy,
        NumpyShape::ThisThread => Semantics::Numpy,
        NumpyShape::Everywhere => Semantics::Either,
    }
}

/// There is a name for each array, or for none.
pub fn save(path: &Path, handles: &[NDArrayHandle], names: &[&str]) -> Result<()> {
    let arrays: Vec<_> = lookup_all::<NDArray>(handles)?.iter().map(|array| array.try_array()).collect();
    params_file::save(path, &arrays, names, Mode::current().numpy)
}

fn register_optional(array: Option<Array>) -> NDArrayHandle {
    register(array.map(NDArray::from).unwrap_or_default())
}

/// Where the arrays of a `.params` file go, and their names.
pub struct ContentsOut<'a> {
    pub arrays: ListOut<'a, u32, NDArrayHandle>,
    pub names: ListOut<'a, u32, *const c_char>,
}

impl ContentsOut<'_> {
    pub fn load(self, path: &Path) -> Result<()> {
        self.set(params_file::load(path, semantics())?)
    }

    pub fn load_bytes(self, bytes: &[u8]) -> Result<()> {
        self.set(params_file::from_bytes(bytes, semantics())?)
    }

    fn set(self, (arrays, names): Contents) -> Result<()> {
        self.names.set_texts(&names)?;
        self.arrays.set(arrays.into_iter().map(register_optional))
    }
}

pub fn to_raw_bytes(array: &NDArray) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    params_file::write_array(&mut fallible::Writer(&mut bytes), array.try_array().as_ref(), Mode::current().numpy)?;
    Ok(bytes)
}

pub fn from_raw_bytes(bytes: &[u8]) -> Result<NDArrayHandle> {
    params_file::array_from_bytes(bytes, semantics()).map(register_optional)
}
