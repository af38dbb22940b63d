//! Shapes in the integer types and the two conventions that the C functions use, and lists of them by name.

use std::ffi::{c_char, c_int};

use mxide_runtime::Mode;
use mxide_tensor::{DType, Format, MAX_RANK, Result, Shape, UNKNOWN, ensure, error};
use rustc_hash::FxHashMap;

use super::{items, texts};

pub trait Integer: Copy + Default + Into<i64> + TryFrom<i64> + 'static {}

impl Integer for u32 {}
impl Integer for i32 {}
impl Integer for i64 {}

/// The shape of an array that is to be made.
pub fn shape_of(dims: &[impl Integer]) -> Result<Shape> {
    ensure!(dims.len() <= MAX_RANK, "{} dimensions exceed the limit of {MAX_RANK}", dims.len());
    Shape::from_signed(dims.iter().map(|&dim| dim.into()))
}

/// A shape as an input of inference, which may be unknown in part or wholly.
pub fn shape_from(dims: &[impl Integer]) -> Result<Option<Shape>> {
    shape_of(dims).map(|shape| if Mode::current().numpy { Some(shape) } else { shape.from_legacy() })
}

/// The rank and the dimensions. What is unknown is -1 under NumPy's semantics, and otherwise 0.
pub fn dims_of<R: Integer, D: Integer>(shape: Option<&Shape>) -> Result<(R, Vec<D>)> {
    let unknown = if Mode::current().numpy { -1 } else { 0 };
    let dim = |&dim: &usize| match dim {
        UNKNOWN => Ok(D::try_from(unknown).unwrap_or_default()),
        _ => D::try_from(dim as i64).map_err(|_| error!("the dimension {dim} is too large for this 32-bit function")),
    };
    let rank = R::try_from(shape.map_or(unknown, |shape| shape.len() as i64)).unwrap_or_default();
    Ok((rank, shape.iter().flat_map(|shape| shape.iter()).map(dim).collect::<Result<_>>()?))
}

/// Reads `count` shapes that lie end to end in `dims`, each from `starts[i]` to `starts[i + 1]`.
///
/// # Safety
/// The pointers are null, or valid for that.
pub unsafe fn shape_list<S: Integer, D: Integer>(
    count: u32,
    starts: *const S,
    dims: *const D,
) -> Result<Vec<Option<Shape>>> {
    // SAFETY: the caller's.
    let starts = unsafe { items(starts, if count == 0 { 0 } else { count as usize + 1 }) }?;
    let starts: Vec<i64> = starts.iter().map(|&start| start.into()).collect();
    ensure!(
        starts.is_sorted() && starts.iter().all(|&start| start >= 0),
        "the shape offsets {starts:?} do not ascend from 0"
    );
    // SAFETY: the caller's.
    let dims = unsafe { items(dims, starts.last().copied().unwrap_or(0)) }?;
    starts.windows(2).map(|range| shape_from(&dims[range[0] as usize..range[1] as usize])).collect()
}

pub type Named<'a, T> = FxHashMap<&'a str, T>;

/// Leaves out the shapes that are wholly unknown.
///
/// # Safety
/// As for [`texts`] and [`shape_list`].
pub unsafe fn named_shapes<'a>(
    count: u32,
    names: *const *const c_char,
    starts: *const u32,
    dims: *const impl Integer,
) -> Result<Named<'a, Shape>> {
    // SAFETY: the caller's.
    let (names, shapes) = unsafe { (texts(names, count)?, shape_list(count, starts, dims)?) };
    Ok(names.into_iter().zip(shapes).filter_map(|(name, shape)| Some((name, shape?))).collect())
}

/// Leaves out the names whose code is -1, for unknown.
fn decoded<'a, T>(names: Vec<&'a str>, codes: &[c_int], decode: fn(c_int) -> Result<T>) -> Result<Named<'a, T>> {
    let known = names.into_iter().zip(codes).filter(|(_, code)| **code != -1);
    known.map(|(name, &code)| Ok((name, decode(code)?))).collect()
}

/// # Safety
/// As for [`texts`] and [`items`].
pub unsafe fn named_dtypes<'a>(
    count: u32,
    names: *const *const c_char,
    codes: *const c_int,
) -> Result<Named<'a, DType>> {
    // SAFETY: the caller's.
    unsafe { decoded(texts(names, count)?, items(codes, count)?, DType::from_code) }
}

/// # Safety
/// As for [`texts`] and [`items`].
pub unsafe fn named_formats<'a>(
    count: u32,
    names: *const *const c_char,
    codes: *const c_int,
) -> Result<Named<'a, Format>> {
    // SAFETY: the caller's.
    unsafe { decoded(texts(names, count)?, items(codes, count)?, Format::from_code) }
}
