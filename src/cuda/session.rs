//! One thread's turn to queue work on a GPU.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use mxide_tensor::{DType, OwnedTensor, Result, Shape, Spec, Tensor, ensure};
use parking_lot::MutexGuard;
use rustc_hash::FxHashMap;

use crate::api::call;
use crate::api::cuda::{self, CUstream};
use crate::blas::Blas;
use crate::convolution::Dnn;
use crate::memory::Extent;
use crate::{Function, Gpu, Pinned, View};

/// Up to here, a copy to pinned memory costs less than waiting for the stream is likely to.
const MOST_STAGED_BYTES: usize = 32 << 20;

/// What is made once for each GPU.
#[derive(Default)]
pub struct Resources {
    pub kernels: FxHashMap<String, Function>,
    pub blas: Option<Blas>,
    pub dnn: Option<Dnn>,
}

pub struct Session {
    pub(crate) gpu: &'static Gpu,
    pub(crate) resources: RefCell<MutexGuard<'static, Resources>>,
    /// During a capture, the blocks that the graph touches.
    pub(crate) captured: RefCell<Option<BTreeSet<Extent>>>,
    /// Whether doing the same on the stream again would be right: nothing involved the host or chance.
    pub(crate) is_repeatable: Cell<bool>,
}

impl Gpu {
    /// Sessions do not nest.
    pub fn session<R>(&'static self, work: impl FnOnce(&Session) -> Result<R>) -> Result<R> {
        let _entered = self.enter()?;
        let resources = RefCell::new(self.resources.lock());
        work(&Session { gpu: self, resources, captured: RefCell::default(), is_repeatable: true.into() })
    }
}

impl Session {
    pub(crate) fn is_capturing(&self) -> bool {
        self.captured.borrow().is_some()
    }

    pub(crate) fn stream(&self) -> CUstream {
        if self.is_capturing() { self.gpu.capture_stream } else { self.gpu.stream }
    }

    /// A view's address, for work that is queued while the view lives. Whoever gets its block next comes later in the
    /// stream, and a graph learns here which blocks it needs.
    pub(crate) fn address(&self, view: &View) -> u64 {
        assert!(std::ptr::eq(view.gpu(), self.gpu), "the view is of another GPU");
        if let Some(touched) = &mut *self.captured.borrow_mut() {
            touched.insert(view.block().extent);
        }
        view.address()
    }

    /// Notes that the work cannot be a graph.
    pub(crate) fn involve_host(&self) -> Result<()> {
        self.is_repeatable.set(false);
        ensure!(!self.is_capturing(), "a graph cannot involve the host");
        Ok(())
    }

    /// Memory with arbitrary contents, which goes back to the pool with its last view.
    pub fn temporary(&self, shape: impl Into<Shape>, dtype: DType) -> Result<View> {
        let spec = Spec::new(shape, dtype);
        spec.check()?;
        Ok(View::of_block(self.allocate(spec.bytes())?, spec))
    }

    /// Waits for all that is queued, and reports a check that has failed.
    pub fn synchronize(&self) -> Result<()> {
        self.involve_host()?;
        self.gpu.synchronize()
    }

    /// Random numbers in [0, 1), in the float type that `dtype` is computed in. Each draw needs a fresh key.
    pub fn uniform(&self, key: u64, shape: &Shape, dtype: DType) -> View {
        self.is_repeatable.set(false);
        View::uniform(key, shape, dtype)
    }

    /// Sets a dense view's bytes.
    pub fn write(&self, bytes: &[u8], target: &View) -> Result<()> {
        assert!(target.is_dense() && target.bytes() == bytes.len());
        self.involve_host()?;
        if bytes.len() <= MOST_STAGED_BYTES
            && let Ok((mut stage, pinned)) = Pinned::allocate(self.gpu, bytes.len())
        {
            stage.copy_from_slice(bytes);
            return self.write_pinned(&pinned, 0, target);
        }
        let from = bytes.as_ptr().cast();
        // SAFETY: both sides have that many bytes, and the copy ends before this returns.
        unsafe { call!(cuda::cuMemcpyHtoDAsync_v2(self.address(target), from, bytes.len(), self.stream())) }?;
        self.gpu.wait()
    }

    pub fn read(&self, source: &View, bytes: &mut [u8]) -> Result<()> {
        assert!(source.is_dense() && source.bytes() == bytes.len());
        self.involve_host()?;
        if !bytes.is_empty() {
            let to = bytes.as_mut_ptr().cast();
            // SAFETY: both sides have that many bytes, and the copy ends before this returns.
            unsafe { call!(cuda::cuMemcpyDtoHAsync_v2(to, self.address(source), bytes.len(), self.stream())) }?;
        }
        self.synchronize()
    }

    pub fn upload(&self, tensor: Tensor) -> Result<View> {
        let view = self.temporary(tensor.shape, tensor.dtype)?;
        self.write(tensor.bytes, &view).map(|()| view)
    }

    pub fn download(&self, source: &View) -> Result<OwnedTensor> {
        let mut tensor = OwnedTensor::new(source.spec())?;
        self.read(source, &mut tensor.buffer).map(|()| tensor)
    }

    /// Sets a dense view to zeros.
    pub fn clear(&self, target: &View) -> Result<()> {
        assert!(target.is_dense());
        match target.bytes() {
            0 => Ok(()),
            // SAFETY: the view has that many bytes.
            bytes => unsafe { call!(cuda::cuMemsetD8Async(self.address(target), 0, bytes, self.stream())) },
        }
    }

    /// Converts and broadcasts as needed. The views are the same or apart.
    pub fn copy(&self, source: &View, target: &View) -> Result<()> {
        let is_as_large = source.shape.size() == target.shape.size();
        let is_reshaped = is_as_large && source.shape != target.shape && target.is_dense();
        let target = &if is_reshaped { target.reshaped(&source.shape) } else { target.clone() };
        let only_moves = source.has_memory() && source.dtype == target.dtype && is_as_large;
        if !only_moves {
            return self.set(target, [source], |[x]| x);
        }
        if !source.is_dense() || !target.is_dense() {
            return self.rearrange(source, target);
        }
        if target.bytes() == 0 || source.address() == target.address() {
            return Ok(());
        }
        let [from, to] = [source, target].map(|view| self.address(view));
        // SAFETY: both views have that many bytes.
        unsafe { call!(cuda::cuMemcpyDtoDAsync_v2(to, from, target.bytes(), self.stream())) }
    }

    /// The view itself if it is dense memory of that type, and otherwise a copy that is.
    pub fn dense(&self, source: &View, dtype: DType) -> Result<View> {
        if source.has_memory() && source.is_dense() && source.dtype == dtype {
            return Ok(source.reshaped(&source.shape));
        }
        let copy = self.temporary(&source.shape, dtype)?;
        self.copy(source, &copy).map(|()| copy)
    }
}
