//! What kernels read and write.
//!
//! A view of memory is made of a block, or of another view, and each way checks that it lies within what it is made of.
//! It cannot be edited, so that stays true.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Shape, Spec, Stamp};

use crate::Gpu;
use crate::memory::{Block, Extent};

#[derive(Clone)]
pub enum Source {
    /// The window counts from `start`, an address in the block.
    Memory {
        block: Arc<Block>,
        start: u64,
    },
    /// Each element is its own position.
    Position,
    /// Each element is a random number in [0, 1), which depends only on this key and its position.
    Uniform(u64),
    Number(f64),
}

/// A window of a GPU's memory, or of values that need none. An operator's inputs and outputs are dense.
#[derive(Clone)]
pub struct View {
    spec: Spec,
    source: Source,
    window: Window,
    /// That of the array that it shows, if it is only read and cannot change unseen.
    version: Option<u64>,
}

/// Gives its shape and its type to read, but not to change.
impl Deref for View {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.spec
    }
}

/// Whether each element of a window is among the first `len`.
fn lies_within(window: &Window, len: usize) -> bool {
    if window.axes.iter().any(|axis| axis.len == 0) {
        return true;
    }
    let mut lowest = window.offset as i128;
    let mut highest = lowest;
    for axis in &window.axes {
        let reach = (axis.len as i128 - 1) * axis.stride as i128;
        lowest = lowest.saturating_add(reach.min(0));
        highest = highest.saturating_add(reach.max(0));
    }
    lowest >= 0 && highest < len as i128
}

impl View {
    fn of(source: Source, spec: Spec) -> Self {
        Self { window: Window::whole(&spec.shape), spec, source, version: None }
    }

    pub(crate) fn of_block(block: Block, spec: Spec) -> Self {
        assert!(spec.check().is_ok() && spec.bytes() <= block.extent.size);
        Self::of(Source::Memory { start: block.extent.address, block: block.into() }, spec)
    }

    /// Memory that another library has lent.
    ///
    /// # Safety
    /// The address is aligned for the type, and is that of the spec's bytes on this GPU for as long as `owner` lives.
    pub unsafe fn foreign(gpu: &'static Gpu, address: u64, spec: Spec, owner: Box<dyn Any + Send + Sync>) -> Self {
        // SAFETY: the extent is the one that the caller vouches for.
        let block = unsafe { Block::foreign(gpu, Extent { address, size: spec.bytes() }, owner) };
        Self::of_block(block, spec)
    }

    /// 0, 1, 2 and so on, in row-major order.
    pub fn positions(shape: impl Into<Shape>) -> Self {
        Self::of(Source::Position, Spec::new(shape, DType::I64))
    }

    pub fn number(value: f32) -> Self {
        Self::of(Source::Number(value.into()), Spec::new(Shape::default(), DType::F32))
    }

    /// Stands for an array that was not saved. It has no memory.
    pub fn absent(spec: &Spec) -> Self {
        Self::of(Source::Number(f64::NAN), spec.clone())
    }

    pub(crate) fn uniform(key: u64, shape: &Shape, dtype: DType) -> Self {
        Self::of(Source::Uniform(key), Spec::new(shape, dtype.as_float()))
    }

    pub fn spec(&self) -> Spec {
        self.spec.clone()
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn window(&self) -> &Window {
        &self.window
    }

    pub(crate) fn has_memory(&self) -> bool {
        matches!(self.source, Source::Memory { .. })
    }

    pub(crate) fn block(&self) -> &Block {
        let Source::Memory { block, .. } = &self.source else { unreachable!("it has no memory") };
        block
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.block().gpu
    }

    /// Of its first element.
    pub fn address(&self) -> u64 {
        let Source::Memory { start, .. } = self.source else { unreachable!("it has no memory") };
        // An empty window may have any offset.
        start.wrapping_add(self.window.offset.wrapping_mul(self.dtype.size()) as u64)
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.shape.size() == 0 || matches!(self.window.simplified().axes[..], [only] if only.stride == 1)
    }

    /// Says which version of an array this is, so that what is derived from it can be kept.
    pub fn stamped(self, version: Option<u64>) -> Self {
        Self { version, ..self }
    }

    pub fn stamp(&self) -> Option<Stamp<'_>> {
        let version = self.version.filter(|_| self.has_memory() && self.is_dense())?;
        let offset = self.address().wrapping_sub(self.block().extent.address) as usize;
        Some(Stamp { version, offset, dependents: &self.block().dependents })
    }

    /// Drops what was derived from the contents of its block, which are about to change.
    pub fn forget_derived(&self) {
        self.block().dependents.forget_all();
    }

    /// Some bytes of dense memory, from `offset` on, as another array.
    pub fn reinterpreted(&self, offset: usize, spec: &Spec) -> Self {
        let Source::Memory { block, .. } = &self.source else { unreachable!("it has no memory") };
        assert!(self.is_dense() && spec.check().is_ok() && offset.saturating_add(spec.bytes()) <= self.bytes());
        let start = self.address().wrapping_add(offset as u64);
        assert!(spec.bytes() == 0 || start.is_multiple_of(spec.dtype.size() as u64));
        Self::of(Source::Memory { block: block.clone(), start }, spec.clone()).stamped(self.version)
    }

    fn with_window(&self, window: Window) -> Self {
        let spec = Spec::new(window.shape(), self.dtype);
        Self { spec, window, source: self.source.clone(), version: self.version }
    }

    /// A window of a dense view.
    pub fn through(&self, window: Window) -> Self {
        assert!(self.is_dense() && lies_within(&window, self.shape.size()), "{window:?} is outside {}", self.shape);
        self.with_window(Window { offset: self.window.offset.wrapping_add(window.offset), ..window })
    }

    /// The first elements of a dense view.
    pub fn reshaped(&self, shape: impl Into<Shape>) -> Self {
        self.part(0, shape)
    }

    /// A run of a dense view's elements, under a shape.
    pub fn part(&self, start: usize, shape: impl Into<Shape>) -> Self {
        self.through(Window { offset: start, ..Window::whole(&shape.into()) })
    }

    pub fn slice(&self, axis: usize, start: usize, len: usize) -> Self {
        assert!(start.checked_add(len).is_some_and(|end| end <= self.shape[axis]));
        self.with_window(self.window.clone().slice(axis, start, len, 1))
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        // An axis that came twice would reach twice as far.
        assert!(order.len() == self.shape.len() && (0..order.len()).all(|axis| order.contains(&axis)));
        self.with_window(self.window.clone().permute(order))
    }

    /// With its last two axes exchanged, if the flag says so.
    pub fn transposed_if(&self, is_transposed: bool) -> Self {
        let rank = self.shape.len();
        let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        if is_transposed { self.permuted(&order) } else { self.clone() }
    }

    /// As it is broadcast to a shape, or laid out in one of its own size. The offset counts from its first element if
    /// it has memory.
    pub(crate) fn fitted(&self, shape: &Shape) -> Window {
        let offset = if self.has_memory() { 0 } else { self.window.offset };
        if self.shape.size() == shape.size() && self.is_dense() {
            return Window { offset, ..Window::whole(shape) };
        }
        assert!(self.shape.broadcast(shape).is_ok_and(|joint| joint == *shape));
        let mut window = Window { offset, ..Window::broadcast(&self.shape, shape) };
        for (axis, own) in window.axes.iter_mut().rev().zip(self.window.axes.iter().rev()) {
            axis.stride = if own.len == 1 { 0 } else { own.stride };
        }
        window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(offset: usize, len: usize, step: isize) -> Window {
        Window::whole(&[6].into()).slice(0, offset, len, step)
    }

    #[test]
    fn a_window_may_reach_either_end() {
        for inside in [window(0, 6, 1), window(5, 6, -1), window(1, 3, 2), window(9, 0, 1), window(5, 99, 0)] {
            View::positions([6]).through(inside);
        }
    }

    #[test]
    fn no_view_reaches_outside_the_one_that_it_is_made_of() {
        let attempts: [fn(View) -> View; 9] = [
            |view| view.through(window(1, 6, 1)),
            |view| view.through(window(4, 6, -1)),
            |view| view.through(window(0, 3, isize::MAX)),
            |view| view.reshaped([7]),
            |view| view.part(usize::MAX, [2]),
            |view| view.part(1, [2]).reshaped([3]),
            |view| view.slice(0, usize::MAX, 2),
            |view| view.permuted(&[0, 0]),
            |view| view.permuted(&[1, 0]).reshaped([6]),
        ];
        for (index, attempt) in attempts.into_iter().enumerate() {
            assert!(std::panic::catch_unwind(|| attempt(View::positions([2, 3]))).is_err(), "attempt {index}");
        }
    }
}
