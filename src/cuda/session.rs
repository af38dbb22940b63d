//! One thread's turn to queue work on a GPU.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use cudarc::driver::sys;
use mxide_tensor::{DType, OwnedTensor, Result, Shape, Spec, Tensor};
use rustc_hash::FxHashMap;

use crate::blas::Blas;
use crate::convolution::Dnn;
use crate::driver::call;
use crate::memory::block_size;
use crate::view::Source;
use crate::{Function, Gpu, GpuBuffer, View};

/// What is made once for each GPU.
#[derive(Default)]
pub struct Resources {
    pub kernels: FxHashMap<String, Function>,
    pub blas: Option<Blas>,
    pub dnn: Option<Dnn>,
}

pub struct Session<'a> {
    pub(crate) gpu: &'static Gpu,
    pub(crate) resources: RefCell<&'a mut Resources>,
    temporaries: RefCell<Vec<GpuBuffer>>,
    /// During a capture, the temporaries that were freed. The graph will use them again, so the pool may not.
    pub(crate) captured: RefCell<Option<Vec<GpuBuffer>>>,
    /// Whether doing the same on the stream again would be right: nothing involved the host or chance.
    pub(crate) is_repeatable: Cell<bool>,
}

/// Whether products of f32 may round their factors to TF32.
pub fn allows_tf32() -> bool {
    static ALLOWS: LazyLock<bool> =
        LazyLock::new(|| !matches!(std::env::var("MXNET_CUDA_ALLOW_TENSOR_CORE").as_deref(), Ok("0" | "false")));
    *ALLOWS
}

impl Gpu {
    /// Sessions do not nest.
    pub fn session<R>(&'static self, work: impl FnOnce(&Session) -> Result<R>) -> Result<R> {
        let _entered = self.enter()?;
        let mut resources = self.resources.lock();
        let (temporaries, captured) = Default::default();
        work(&Session {
            gpu: self,
            resources: RefCell::new(&mut resources),
            temporaries,
            captured,
            is_repeatable: true.into(),
        })
    }
}

impl Session<'_> {
    pub(crate) fn is_capturing(&self) -> bool {
        self.captured.borrow().is_some()
    }

    /// Memory with arbitrary contents, until the innermost [`scope`](Self::scope) ends.
    pub fn temporary(&self, shape: impl Into<Shape>, dtype: DType) -> Result<View> {
        let spec = Spec::new(shape, dtype);
        spec.check()?;
        let reused = self.captured.borrow_mut().as_mut().and_then(|idle| {
            idle.iter().position(|block| block.size == block_size(spec.bytes())).map(|at| idle.swap_remove(at))
        });
        let buffer = reused.map_or_else(|| self.allocate(spec.bytes()), Ok)?;
        let view = View::at(buffer.address, &spec);
        self.temporaries.borrow_mut().push(buffer);
        Ok(view)
    }

    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        let outer = self.temporaries.borrow().len();
        let result = work();
        let freed = self.temporaries.borrow_mut().split_off(outer);
        if let Some(idle) = &mut *self.captured.borrow_mut() {
            idle.extend(freed);
        }
        result
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is this session's.
        unsafe { call!(sys::cuStreamSynchronize(self.gpu.stream)) }
    }

    /// Waits for all that is queued.
    pub fn synchronize(&self) -> Result<()> {
        self.is_repeatable.set(false);
        self.wait()
    }

    /// Random numbers in [0, 1), in the float type that `dtype` is computed in. Each draw needs a fresh key.
    pub fn uniform(&self, key: u64, shape: &Shape, dtype: DType) -> View {
        self.is_repeatable.set(false);
        View::uniform(key, shape, dtype)
    }

    /// Sets a dense view's bytes.
    pub fn write(&self, bytes: &[u8], target: &View) -> Result<()> {
        assert!(target.is_dense() && target.spec().bytes() == bytes.len());
        if !bytes.is_empty() {
            // SAFETY: both sides have that many bytes, and the copy ends before this returns.
            unsafe {
                call!(sys::cuMemcpyHtoDAsync_v2(target.address(), bytes.as_ptr().cast(), bytes.len(), self.gpu.stream))
            }?;
        }
        self.synchronize()
    }

    pub fn read(&self, source: &View, bytes: &mut [u8]) -> Result<()> {
        assert!(source.is_dense() && source.spec().bytes() == bytes.len());
        if !bytes.is_empty() {
            // SAFETY: both sides have that many bytes, and the copy ends before this returns.
            unsafe {
                call!(sys::cuMemcpyDtoHAsync_v2(
                    bytes.as_mut_ptr().cast(),
                    source.address(),
                    bytes.len(),
                    self.gpu.stream
                ))
            }?;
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
        match target.spec().bytes() {
            0 => Ok(()),
            // SAFETY: the view has that many bytes.
            bytes => unsafe { call!(sys::cuMemsetD8Async(target.address(), 0, bytes, self.gpu.stream)) },
        }
    }

    /// Converts and broadcasts as needed. The views are the same or apart.
    pub fn copy(&self, source: &View, target: &View) -> Result<()> {
        let is_plain = matches!(source.source, Source::Memory(_)) && source.is_dense() && target.is_dense();
        if !is_plain || (source.dtype, source.shape.size()) != (target.dtype, target.shape.size()) {
            let is_reshaped = source.shape != target.shape && source.shape.size() == target.shape.size();
            let target =
                &if is_reshaped && target.is_dense() { target.reshaped(&source.shape) } else { target.clone() };
            return self.set(target, [source], |[x]| x);
        }
        match target.spec().bytes() {
            bytes if bytes == 0 || source.address() == target.address() => Ok(()),
            // SAFETY: both views have that many bytes.
            bytes => unsafe {
                call!(sys::cuMemcpyDtoDAsync_v2(target.address(), source.address(), bytes, self.gpu.stream))
            },
        }
    }

    /// The view itself if it is dense memory of that type, and otherwise a copy that is.
    pub fn dense(&self, source: &View, dtype: DType) -> Result<View> {
        if matches!(source.source, Source::Memory(_)) && source.is_dense() && source.dtype == dtype {
            return Ok(source.reshaped(&source.shape));
        }
        self.compute(&source.shape, dtype, [source], |[x]| x)
    }
}
