//! Making sparse arrays, and reading their parts.

use mxide_tensor::sparse::cell_shape;
use mxide_tensor::{Format, OwnedTensor, SparseTensor, Spec};

use crate::boundary::prelude::*;

/// The specs of a new array's index arrays.
///
/// # Safety
/// Each pointer is null or has `count` items; `dims` has as many as the ranks add up to.
pub unsafe fn index_specs(
    count: u32,
    dtypes: *const c_int,
    ranks: *const impl Integer,
    dims: *const impl Integer,
) -> Result<Vec<Spec>> {
    // SAFETY: the caller's.
    let (dtypes, ranks) = unsafe { (items(dtypes, count)?, items(ranks, count)?) };
    ensure!(
        dtypes.iter().all(|&dtype| dtype == DType::I64.code()),
        "index arrays of the types {dtypes:?} must be int64"
    );
    let ranks: Vec<i64> = ranks.iter().map(|&rank| rank.into()).collect();
    ensure!(ranks.iter().all(|&rank| rank == 1), "index arrays are vectors, but their ranks are {ranks:?}");
    // SAFETY: the caller's.
    let lens = unsafe { items(dims, count) }?;
    lens.iter().map(|&len| Ok(Spec::new(shape_of(&[len])?, DType::I64))).collect()
}

/// Without index arrays, it stores nothing yet.
pub fn create(format: c_int, spec: Spec, device: Device, indices: Vec<Spec>) -> Result<NDArrayHandle> {
    let format = Format::from_code(format)?;
    if !format.is_sparse() {
        return Array::new(spec, device).map(register_array);
    }
    let count = indices.len();
    ensure!(count == 0 || count == format.index_count(), "a {format} array cannot have {count} index arrays");
    format.check(&spec)?;
    let tensor = match indices.last().map_or(0, |last| last.shape[0]) {
        0 => SparseTensor::zeros(format, spec)?,
        cells => {
            let values = Spec::new(cell_shape(format, &spec.shape, cells), spec.dtype);
            let indices = indices.into_iter().map(OwnedTensor::zeroed).collect::<Result<_>>()?;
            SparseTensor::new(format, spec, OwnedTensor::zeroed(values)?, indices)?
        }
    };
    Ok(register_array(Array::sparse(tensor, available(device)?)))
}

/// A dense copy of an index array, or of the values if `which` is `None`.
pub(crate) fn part(array: &Array, which: Option<usize>) -> Result<Array> {
    array.read_sparse(|sparse| {
        Array::copy_of(which.map_or(Ok(sparse.values()), |which| sparse.index_array(which))?, array.device())
    })
}

fn index_number(i: i64) -> Result<usize> {
    i.try_into().map_err(|_| error!("there is no index array {i}"))
}

pub fn index_type(array: &NDArray, i: i64) -> Result<c_int> {
    let format = array.array()?.format();
    ensure!(index_number(i)? < format.index_count(), "a {format} array has no index array {i}");
    Ok(DType::I64.code())
}

pub fn copy_of_indices(array: &NDArray, i: i64) -> Result<NDArrayHandle> {
    part(&array.array()?, Some(index_number(i)?)).map(register_array)
}

pub fn copy_of_values(array: &Array) -> Result<NDArrayHandle> {
    if array.format().is_sparse() {
        return part(array, None).map(register_array);
    }
    array.read(|dense| Array::copy_of(dense, array.device())).map(register_array)
}

pub fn check_format(array: &Array, is_full: bool) -> Result<()> {
    if array.format().is_sparse() { array.read_sparse(|sparse| sparse.check_format(is_full)) } else { Ok(()) }
}
