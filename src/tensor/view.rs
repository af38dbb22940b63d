//! Dense row-major tensors, as kernels see them.

use std::borrow::Cow;

use crate::{Buffer, DType, Element, Result, Shape, Spec, Stamp, convert, fallible};

#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    pub shape: &'a Shape,
    pub dtype: DType,
    pub bytes: &'a [u8],
    /// The output that holds this input's elements when a kernel works in place. `bytes` is empty then.
    pub held_by: Option<usize>,
    pub stamp: Option<Stamp<'a>>,
}

impl<'a> Tensor<'a> {
    pub fn new(spec: &'a Spec, bytes: &'a [u8]) -> Self {
        Self { shape: &spec.shape, dtype: spec.dtype, bytes, held_by: None, stamp: None }
    }

    pub fn of<T: Element>(shape: &'a Shape, data: &'a [T]) -> Self {
        Self { shape, dtype: T::DTYPE, bytes: bytemuck::cast_slice(data), held_by: None, stamp: None }
    }

    pub fn spec(&self) -> Spec {
        Spec::new(self.shape, self.dtype)
    }

    /// The same elements under another shape of the same size.
    pub fn reshaped(self, shape: &'a Shape) -> Self {
        Self { shape, ..self }
    }

    /// The elements from `first` on, as many as the shape has.
    pub fn part(self, first: usize, shape: &'a Shape) -> Self {
        let start = first * self.dtype.size();
        let stamp = self.stamp.map(|stamp| Stamp { offset: stamp.offset + start, ..stamp });
        Self { shape, bytes: &self.bytes[start..][..shape.size() * self.dtype.size()], stamp, ..self }
    }

    /// The elements, whose type is `T`.
    pub fn data<T: Element>(&self) -> &'a [T] {
        assert_eq!(self.dtype, T::DTYPE);
        self.bits()
    }

    /// The elements as any type of their size; see [`with_bits!`](crate::with_bits).
    pub fn bits<T: Element>(&self) -> &'a [T] {
        assert_eq!(self.dtype.size(), size_of::<T>());
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) }
    }

    /// The elements as `T`, converted if they are something else. Indices and labels are read this way.
    pub fn cast<T: Element>(&self) -> Result<Cow<'a, [T]>> {
        if self.dtype == T::DTYPE {
            return Ok(Cow::Borrowed(self.data()));
        }
        let mut converted = fallible::filled(T::default(), self.bytes.len() / self.dtype.size())?;
        convert(self.dtype, self.bytes, T::DTYPE, bytemuck::cast_slice_mut(&mut converted));
        Ok(Cow::Owned(converted))
    }
}

#[derive(Debug)]
pub struct TensorMut<'a> {
    pub shape: &'a Shape,
    pub dtype: DType,
    pub bytes: &'a mut [u8],
}

impl<'a> TensorMut<'a> {
    pub fn new(spec: &'a Spec, bytes: &'a mut [u8]) -> Self {
        Self { shape: &spec.shape, dtype: spec.dtype, bytes }
    }

    pub fn of<T: Element>(shape: &'a Shape, data: &'a mut [T]) -> Self {
        Self { shape, dtype: T::DTYPE, bytes: bytemuck::cast_slice_mut(data) }
    }

    pub fn spec(&self) -> Spec {
        Spec::new(self.shape, self.dtype)
    }

    pub fn view(&self) -> Tensor<'_> {
        Tensor { shape: self.shape, dtype: self.dtype, bytes: self.bytes, held_by: None, stamp: None }
    }

    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut { shape: self.shape, dtype: self.dtype, bytes: self.bytes }
    }

    /// The elements, whose type is `T`.
    pub fn data<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(self.dtype, T::DTYPE);
        self.bits()
    }

    /// The elements as any type of their size; see [`with_bits!`](crate::with_bits).
    pub fn bits<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(self.dtype.size(), size_of::<T>());
        if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) }
    }

    /// Sets every element from `values`, converting them to this tensor's type.
    pub fn store<T: Element>(&mut self, values: &[T]) {
        convert(T::DTYPE, bytemuck::cast_slice(values), self.dtype, self.bytes);
    }
}

/// A temporary tensor.
pub struct OwnedTensor {
    pub spec: Spec,
    pub buffer: Buffer,
}

impl OwnedTensor {
    /// A tensor with arbitrary contents.
    pub fn new(spec: Spec) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(spec.bytes())?, spec })
    }

    pub fn zeroed(spec: Spec) -> Result<Self> {
        Ok(Self { buffer: Buffer::zeroed(spec.bytes())?, spec })
    }

    /// A copy of `source` with elements of type `dtype`.
    pub fn converted(source: Tensor, dtype: DType) -> Result<Self> {
        let mut copy = Self::new(Spec::new(source.shape, dtype))?;
        convert(source.dtype, source.bytes, dtype, &mut copy.buffer);
        Ok(copy)
    }

    pub fn view(&self) -> Tensor<'_> {
        Tensor::new(&self.spec, &self.buffer)
    }

    pub fn view_mut(&mut self) -> TensorMut<'_> {
        TensorMut::new(&self.spec, &mut self.buffer)
    }
}
