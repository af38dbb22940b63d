//! Marks in a GPU's stream.

use mxide_tensor::Result;

use crate::Gpu;
use crate::api::cuda::{self, CUevent, CUevent_flags, CUresult};
use crate::api::{Status, call, fetch, status};

/// It happens when the work that was queued before it has ended.
pub struct Event {
    gpu: &'static Gpu,
    handle: CUevent,
}

// SAFETY: any thread may use the handle.
unsafe impl Send for Event {}

impl Event {
    pub fn record(gpu: &'static Gpu) -> Result<Self> {
        let _entered = gpu.enter()?;
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes a handle through its only pointer.
        let event = Self { gpu, handle: unsafe { fetch(|out| call!(cuda::cuEventCreate(out, flags))) }? };
        // SAFETY: the event and the stream are of one context.
        unsafe { call!(cuda::cuEventRecord(event.handle, gpu.stream)) }.map(|()| event)
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// After a failure nothing more will run, so that counts too.
    pub fn has_happened(&self) -> bool {
        // SAFETY: the event lives as long as `self`.
        let status = self.gpu.enter().and_then(|_entered| unsafe { status!(cuda::cuEventQuery(self.handle)) });
        status != Ok(CUresult::CUDA_ERROR_NOT_READY as Status)
    }

    pub fn wait(&self) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the event lives as long as `self`.
        unsafe { call!(cuda::cuEventSynchronize(self.handle)) }
    }

    /// Has another GPU's later work wait for it.
    pub fn hold_back(&self, other: &Gpu) -> Result<()> {
        let _entered = other.enter()?;
        // SAFETY: a stream may wait for an event of any context, even one that is destroyed meanwhile.
        unsafe { call!(cuda::cuStreamWaitEvent(other.stream, self.handle, 0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver keeps it until it has happened.
        let _ = self.gpu.enter().and_then(|_entered| unsafe { call!(cuda::cuEventDestroy_v2(self.handle)) });
    }
}
