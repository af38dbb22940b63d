//! Images that stay NHWC (channels-last) from one imperative call to the next.
//!
//! A convolution alone would transpose its input and its output. Instead its result stays as its kernel wrote it, in
//! the storage of the output array, which puts the elements in the usual order when anything asks for them so.

use std::sync::Arc;

use mxide_graph::builtin::Permute;
use mxide_graph::passes::to_last;
use mxide_kernels::strided::{Window, gather_tensor};
use mxide_tensor::{Buffer, DType, Device, OwnedTensor, Result, Spec};

use crate::Array;
use crate::profiler::{self, Allocation};

/// Fewer elements are transposed sooner than a plan is found.
const LEAST_ELEMENTS: usize = 1 << 11;

/// The elements of an array, with its second axis moved to the end.
pub struct Nhwc {
    pub images: OwnedTensor,
    device: Device,
    _tracked: Option<Allocation>,
}

impl Nhwc {
    pub fn new(images: OwnedTensor, device: Device) -> Self {
        Self { _tracked: Allocation::track(device, || images.spec.bytes()), images, device }
    }

    pub fn in_usual_order(&self) -> Result<Buffer> {
        let Spec { shape, dtype } = &self.images.spec;
        let window = Window::whole(shape).permute(&Permute::inverse(&to_last(shape.len())));
        let mut usual = OwnedTensor::new(Spec::new(window.shape(), *dtype))?;
        profiler::own_work("_from_nhwc", self.device, || {
            gather_tensor(self.images.view(), &window, &mut usual.view_mut())
        });
        Ok(usual.buffer)
    }
}

pub fn nhwc_spec(spec: &Spec) -> Spec {
    Spec::new(spec.shape.permuted(&to_last(spec.shape.len())), spec.dtype)
}

pub fn is_image(spec: &Spec) -> bool {
    spec.shape.len() > 2 && spec.dtype == DType::F32
}

/// Whether a call on arrays of these specs is worth a look at their layouts.
pub fn has_large_image<'a>(mut specs: impl Iterator<Item = &'a Spec>) -> bool {
    specs.any(|spec| is_image(spec) && spec.shape.size() >= LEAST_ELEMENTS)
}

/// Only an operation that holds the array can tell these, since earlier ones may still be queued.
impl Array {
    /// A view that is not the whole image has none.
    pub(crate) fn nhwc(&self) -> Option<Arc<Nhwc>> {
        let nhwc = self.storage().nhwc()?;
        (is_image(self.spec()) && nhwc.images.spec == nhwc_spec(self.spec())).then_some(nhwc)
    }

    pub(crate) fn can_become_nhwc(&self) -> bool {
        let is_whole = self.byte_range() == (0..self.storage().len) && self.storage().len > 0;
        let has_two_orders = || self.shape()[1] > 1 && self.shape().size_of(2..) > 1;
        is_image(self.spec()) && has_two_orders() && is_whole && self.storage().can_take_any_memory()
    }
}
