use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::{DType, Result, ensure, error};

/// A dimension that inference has not found yet. Arrays never have one.
pub const UNKNOWN: usize = usize::MAX;

/// The most dimensions that an array may have.
pub const MAX_RANK: usize = 32;

type Dims = SmallVec<[usize; 5]>;

#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(Dims);

impl Shape {
    pub fn of(dims: &[usize]) -> Self {
        Self(Dims::from_slice(dims))
    }

    /// A shape of which only the rank is known.
    pub fn unknown(rank: usize) -> Self {
        Self(Dims::from_elem(UNKNOWN, rank))
    }

    /// From signed dimensions, where -1 is unknown.
    pub fn from_signed(dims: impl IntoIterator<Item = i64>) -> Result<Self> {
        let convert = |dim| {
            ensure!(dim >= -1, "a dimension cannot be {dim}");
            Ok(dim as usize)
        };
        dims.into_iter().map(convert).collect()
    }

    pub fn is_known(&self) -> bool {
        !self.contains(&UNKNOWN)
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.size_of(..)
    }

    /// The number of elements that a range of axes spans. It saturates, so that an absurd size fails to allocate.
    pub fn size_of(&self, axes: impl std::slice::SliceIndex<[usize], Output = [usize]>) -> usize {
        self.0.as_slice()[axes].iter().fold(1, |size, &dim| size.saturating_mul(dim))
    }

    /// The shape as `(before, along, after)` an axis.
    pub fn around(&self, axis: usize) -> (usize, usize, usize) {
        (self.size_of(..axis), self[axis], self.size_of(axis + 1..))
    }

    /// Checks an axis, which counts from the end if negative.
    pub fn axis(&self, axis: impl Into<i64>) -> Result<usize> {
        resolve_axis(axis.into(), self.len())
    }

    /// The same shape with one dimension changed.
    pub fn with(&self, axis: usize, dim: usize) -> Self {
        let mut shape = self.clone();
        shape[axis] = dim;
        shape
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        axes.iter().map(|&axis| self[axis]).collect()
    }

    /// Row-major steps, in elements.
    pub fn strides(&self) -> Self {
        (0..self.len()).map(|axis| self.size_of(axis + 1..)).collect()
    }

    /// What two descriptions of one shape say together, unless they disagree.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let merge = |(&a, &b): (&usize, &usize)| (a == b || a.max(b) == UNKNOWN).then_some(a.min(b));
        (self.len() == other.len()).then(|| self.iter().zip(other.iter()).map(merge).collect())?
    }

    /// The shape of an elementwise result, by NumPy's rules.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (mut long, short) = if self.len() >= other.len() { (self.clone(), other) } else { (other.clone(), self) };
        for (a, &b) in long.iter_mut().rev().zip(short.iter().rev()) {
            if *a == 1 || (*a == UNKNOWN && b != 1) {
                *a = b;
            }
            ensure!(b == 1 || b == *a || b == UNKNOWN, "shapes {self} and {other} cannot be broadcast together");
        }
        Ok(long)
    }

    /// Reads a shape written before NumPy semantics, where 0 is an unknown dimension and `()` an unknown rank.
    pub fn from_legacy(self) -> Option<Self> {
        (!self.is_empty()).then(|| self.iter().map(|&dim| if dim == 0 { UNKNOWN } else { dim }).collect())
    }
}

/// Checks an axis of `rank` dimensions, which counts from the end if negative.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!((0..rank as i64).contains(&resolved), "axis {axis} is out of range for {rank} dimensions");
    Ok(resolved as usize)
}

impl Clone for Shape {
    fn clone(&self) -> Self {
        Self::of(self)
    }
}

impl Deref for Shape {
    type Target = Dims;

    fn deref(&self) -> &Dims {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut Dims {
        &mut self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        Self::of(&dims)
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.iter().map(|&dim| if dim == UNKNOWN { "?".into() } else { dim.to_string() }).collect();
        write!(f, "({}{})", dims.join(","), if self.len() == 1 { "," } else { "" })
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A shape and an element type: all that is known of a value before it is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub shape: Shape,
    pub dtype: DType,
}

impl Spec {
    pub fn new(shape: impl Into<Shape>, dtype: DType) -> Self {
        Self { shape: shape.into(), dtype }
    }

    /// The size in bytes; it saturates as [`Shape::size_of`] does.
    pub fn bytes(&self) -> usize {
        self.shape.size().saturating_mul(self.dtype.size())
    }

    /// Fails unless an array can have this shape.
    pub fn check(&self) -> Result<()> {
        ensure!(self.shape.is_known(), "the shape {} is not fully known", self.shape);
        ensure!(self.shape.len() <= MAX_RANK, "{} dimensions exceed the limit of {MAX_RANK}", self.shape.len());
        let mut nonzero = self.shape.iter().filter(|&&dim| dim != 0);
        let bytes = nonzero.try_fold(self.dtype.size(), |bytes, &dim| bytes.checked_mul(dim));
        bytes.filter(|&bytes| bytes <= isize::MAX as usize).map(drop).ok_or_else(|| error!("{self} is too large"))
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of shape {}", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_fills_unknown_dimensions_and_refuses_conflicts() {
        let partial = Shape::from([UNKNOWN, 3]);
        assert_eq!(partial.merge(&[2, UNKNOWN].into()), Some([2, 3].into()));
        assert_eq!(partial.merge(&[2, 4].into()), None);
        assert_eq!(partial.merge(&[3].into()), None);
    }

    #[test]
    fn broadcasting_aligns_the_last_axes() {
        assert_eq!(Shape::from([4, 1, 3]).broadcast(&[0, 1].into()), Ok([4, 0, 3].into()));
        assert!(Shape::from([2, 3]).broadcast(&[2].into()).is_err());
    }

    #[test]
    fn a_size_that_overflows_is_refused() {
        assert!(Spec::new([1 << 40, 1 << 40], DType::F32).check().is_err());
        assert!(Spec::new([1 << 40, 0], DType::F32).check().is_ok());
    }
}
