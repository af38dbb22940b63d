//! The driver, and each GPU's context and streams.

use std::sync::{Once, OnceLock};

use mxide_tensor::{Device, Result, ensure, error};
use parking_lot::Mutex;

use crate::api::cuda::{self, CUcontext, CUdevice, CUdevice_attribute, CUstream, CUstream_flags};
use crate::api::{call, fetch};
use crate::memory::Pool;
use crate::session::Resources;
use crate::{checks, libraries};

struct Driver {
    /// The newest major version of CUDA that it runs.
    version: i32,
    process: u32,
    gpus: Vec<OnceLock<Result<Gpu>>>,
}

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

/// Whether the driver's library is there. It is not started, since a process that forks later could not use it.
pub fn has_driver() -> bool {
    cuda::LIBRARY.require().is_ok()
}

fn driver() -> Result<&'static Driver> {
    let start = || {
        cuda::LIBRARY.require()?;
        // SAFETY: it takes no pointer.
        unsafe { call!(cuda::cuInit(0)) }.map_err(|error| error.within("NVIDIA's GPU driver did not start"))?;
        // SAFETY: it writes an integer through its only pointer.
        let version = unsafe { fetch(|out| call!(cuda::cuDriverGetVersion(out))) }? / 1000;
        ensure!(version >= 12, "NVIDIA's GPU driver is for CUDA {version}, but 12 or later is needed");
        // SAFETY: it writes an integer through its only pointer.
        let count = unsafe { fetch(|out| call!(cuda::cuDeviceGetCount(out))) }?;
        Ok(Driver { version, process: std::process::id(), gpus: (0..count).map(|_| OnceLock::new()).collect() })
    };
    DRIVER.get_or_init(start).as_ref().map_err(Clone::clone)
}

/// The newest major version of CUDA that the driver runs.
pub fn cuda_version() -> Result<i32> {
    Ok(driver()?.version)
}

/// 0 without a driver that works, or without the libraries. Many programs take a GPU whenever there is one, and must
/// not be moved off the CPU by a driver alone.
pub fn gpu_count() -> usize {
    static WARNING: Once = Once::new();
    let count = driver().map_or(0, |driver| driver.gpus.len());
    if count > 0
        && let Err(error) = libraries::require_all()
    {
        WARNING.call_once(|| eprintln!("mxide: no GPU is used, since {error}"));
        return 0;
    }
    count
}

/// Waits for the GPUs that this process has used.
pub fn synchronize_all() -> Result<()> {
    let gpus = DRIVER.get().into_iter().flatten().flat_map(|driver| &driver.gpus);
    let ours = gpus.filter_map(OnceLock::get).flatten().filter(|gpu| gpu.is_ours());
    // One GPU's error must not cut short the wait for the others.
    ours.map(Gpu::synchronize).fold(Ok(()), Result::and)
}

pub struct Gpu {
    pub device: Device,
    pub(crate) handle: CUdevice,
    /// Such as 90 for sm_90.
    pub(crate) architecture: i32,
    pub(crate) context: CUcontext,
    /// All work runs here. It keeps order with stream 0, on which other libraries use the memory that DLPack shares.
    pub(crate) stream: CUstream,
    /// Graphs are captured here, since any thread's use of stream 0 would break a capture on the other.
    pub(crate) capture_stream: CUstream,
    process: u32,
    pub(crate) pool: Pool,
    pub(crate) resources: Mutex<Resources>,
}

// SAFETY: any thread may use the driver's handles. Those of the libraries, and the counts of references to them, are
// only used within a session, which holds their lock.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

/// Makes a context this thread's, and then restores the one that another library may have set.
pub struct Entered(());

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context, and the pointer is writable.
        let _ = unsafe { call!(cuda::cuCtxPopCurrent_v2(&mut std::ptr::null_mut())) };
    }
}

impl Gpu {
    pub fn get(device: Device) -> Result<&'static Self> {
        let get = || {
            let driver = driver()?;
            let slot = driver.gpus.get(device.id() as usize);
            let slot = slot.ok_or_else(|| error!("there are {} GPUs", driver.gpus.len()))?;
            slot.get_or_init(|| Self::start(driver, device)).as_ref().map_err(Clone::clone)
        };
        get().map_err(|error| error.within(format_args!("{device} is not available")))
    }

    fn start(driver: &Driver, device: Device) -> Result<Self> {
        // Other programs look for a GPU by trying to put an array on it.
        libraries::require_all()?;
        // SAFETY: each call writes an integer or a handle through its only pointer.
        unsafe {
            let handle = fetch(|out| call!(cuda::cuDeviceGet(out, device.id())))?;
            let attribute = |which| fetch(|out| call!(cuda::cuDeviceGetAttribute(out, which, handle)));
            let mut gpu = Self {
                device,
                handle,
                architecture: 10 * attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                context: fetch(|out| call!(cuda::cuDevicePrimaryCtxRetain(out, handle)))?,
                stream: std::ptr::null_mut(),
                capture_stream: std::ptr::null_mut(),
                process: driver.process,
                pool: Pool::default(),
                resources: Mutex::default(),
            };
            let _entered = gpu.enter()?;
            let stream = |flags: CUstream_flags| fetch(|out| call!(cuda::cuStreamCreate(out, flags as u32)));
            gpu.stream = stream(CUstream_flags::CU_STREAM_DEFAULT)?;
            gpu.capture_stream = stream(CUstream_flags::CU_STREAM_NON_BLOCKING)?;
            Ok(gpu)
        }
    }

    /// Whether this process started it, rather than one that this process was forked from.
    pub(crate) fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    pub(crate) fn enter(&self) -> Result<Entered> {
        ensure!(self.is_ours(), "{} cannot be used after a fork", self.device);
        // SAFETY: the context is retained for ever.
        unsafe { call!(cuda::cuCtxPushCurrent_v2(self.context)) }.map(|()| Entered(()))
    }

    /// Waits for all that is queued, and reports a check that has failed. It needs no session, so other threads go on
    /// queueing.
    pub fn synchronize(&self) -> Result<()> {
        self.wait().and_then(|()| checks::report())
    }

    /// Leaves a failed check to whoever reads a result.
    pub(crate) fn wait(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the stream is never destroyed.
        unsafe { call!(cuda::cuStreamSynchronize(self.stream)) }
    }

    /// The free and the total bytes.
    pub fn memory(&self) -> Result<[usize; 2]> {
        let _entered = self.enter()?;
        let [mut free, mut total] = [0; 2];
        // SAFETY: both are writable.
        unsafe { call!(cuda::cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| [free, total])
    }
}
