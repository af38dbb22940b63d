//! What kernels read and write.

use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Shape, Spec};

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Memory(u64),
    /// Each element is its own position.
    Position,
    /// Each element is a random number in [0, 1), which depends only on this key and its position.
    Uniform(u64),
    Number(f64),
}

/// A window of a GPU's memory, or of values that need none. An operator's inputs and outputs are dense.
#[derive(Clone)]
pub struct View {
    pub shape: Shape,
    pub dtype: DType,
    pub(crate) source: Source,
    pub(crate) window: Window,
}

impl View {
    fn of(source: Source, shape: impl Into<Shape>, dtype: DType) -> Self {
        let shape = shape.into();
        Self { window: Window::whole(&shape), shape, dtype, source }
    }

    /// The memory must hold the spec's bytes for as long as the view is used.
    pub fn at(address: u64, spec: &Spec) -> Self {
        Self::of(Source::Memory(address), &spec.shape, spec.dtype)
    }

    /// 0, 1, 2 and so on, in row-major order.
    pub fn positions(shape: impl Into<Shape>) -> Self {
        Self::of(Source::Position, shape, DType::I64)
    }

    pub fn number(value: f32) -> Self {
        Self::of(Source::Number(value.into()), Shape::default(), DType::F32)
    }

    pub(crate) fn uniform(key: u64, shape: &Shape, dtype: DType) -> Self {
        Self::of(Source::Uniform(key), shape, dtype.as_float())
    }

    pub fn spec(&self) -> Spec {
        Spec::new(&self.shape, self.dtype)
    }

    /// Of its first element.
    pub fn address(&self) -> u64 {
        let Source::Memory(start) = self.source else { unreachable!("it has no memory") };
        start + (self.window.offset * self.dtype.size()) as u64
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.shape.size() == 0 || matches!(self.window.simplified().axes[..], [only] if only.stride == 1)
    }

    /// A window of a dense view.
    pub fn through(&self, window: Window) -> Self {
        assert!(self.is_dense());
        let window = Window { offset: self.window.offset.wrapping_add(window.offset), ..window };
        Self { shape: window.shape(), window, ..self.clone() }
    }

    /// The first elements of a dense view.
    pub fn reshaped(&self, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        assert!(shape.size() <= self.shape.size());
        self.through(Window::whole(&shape))
    }

    /// A run of a dense view's elements, under a shape.
    pub fn part(&self, start: usize, shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        assert!(start + shape.size() <= self.shape.size());
        self.through(Window { offset: start, ..Window::whole(&shape) })
    }

    pub fn slice(&self, axis: usize, start: usize, len: usize) -> Self {
        assert!(start + len <= self.shape[axis]);
        Self {
            shape: self.shape.with(axis, len),
            window: self.window.clone().slice(axis, start, len, 1),
            ..self.clone()
        }
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { shape: self.shape.permuted(order), window: self.window.clone().permute(order), ..self.clone() }
    }

    /// With its last two axes exchanged, if the flag says so.
    pub fn transposed_if(&self, is_transposed: bool) -> Self {
        let rank = self.shape.len();
        let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        if is_transposed { self.permuted(&order) } else { self.clone() }
    }

    /// As it is broadcast to a shape, or laid out in one of its own size.
    pub(crate) fn fitted(&self, shape: &Shape) -> Window {
        if self.shape.size() == shape.size() && self.is_dense() {
            return self.reshaped(shape).window;
        }
        assert!(self.shape.broadcast(shape).is_ok_and(|joint| joint == *shape));
        let mut window = Window { offset: self.window.offset, ..Window::broadcast(&self.shape, shape) };
        for (axis, own) in window.axes.iter_mut().rev().zip(self.window.axes.iter().rev()) {
            axis.stride = if own.len == 1 { 0 } else { own.stride };
        }
        window
    }
}
