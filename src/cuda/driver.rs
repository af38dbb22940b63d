//! The driver, and each GPU's context and stream.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUdevice_attribute, CUresult, CUstream};
use mxide_tensor::{Device, Result, ensure, error};
use parking_lot::Mutex;

use crate::memory::Pool;
use crate::session::Resources;

/// Calls one of NVIDIA's functions, all of which return 0 or why they failed.
macro_rules! call {
    ($($function:ident)::+($($argument:expr),* $(,)?)) => {
        match $($function)::+($($argument),*) {
            status if status as u32 == 0 => Ok(()),
            status => {
                let [.., name] = [$(stringify!($function)),+];
                Err(mxide_tensor::error!("{name} failed with {status:?}"))
            }
        }
    };
}

pub(crate) use call;

/// The value that a call writes.
///
/// # Safety
/// The call writes it unless it fails.
pub unsafe fn fetch<T>(write: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    // SAFETY: the caller's.
    write(value.as_mut_ptr()).map(|()| unsafe { value.assume_init() })
}

struct Driver {
    /// The newest major version of CUDA that it runs.
    version: i32,
    process: u32,
    gpus: Vec<OnceLock<Result<Gpu>>>,
}

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

/// Whether the driver's library is there. It is not started, since a process that forks later could not use it.
pub fn has_driver() -> bool {
    // SAFETY: it only tries to load the library.
    unsafe { sys::is_culib_present() }
}

fn driver() -> Result<&'static Driver> {
    let start = || {
        ensure!(has_driver(), "NVIDIA's GPU driver (libcuda.so.1) is not installed");
        // SAFETY: the calls write through their only pointer.
        let (version, count) = unsafe {
            let status = sys::cuInit(0);
            ensure!(status == CUresult::CUDA_SUCCESS, "NVIDIA's GPU driver did not start: {status:?}");
            (fetch(|out| call!(sys::cuDriverGetVersion(out)))? / 1000, fetch(|out| call!(sys::cuDeviceGetCount(out)))?)
        };
        ensure!(version >= 12, "NVIDIA's GPU driver is for CUDA {version}, but 12 or later is needed");
        Ok(Driver { version, process: std::process::id(), gpus: (0..count).map(|_| OnceLock::new()).collect() })
    };
    DRIVER.get_or_init(start).as_ref().map_err(Clone::clone)
}

/// 0 without a driver that works.
pub fn gpu_count() -> usize {
    driver().map_or(0, |driver| driver.gpus.len())
}

/// Waits for the GPUs that this process has used.
pub fn synchronize_all() -> Result<()> {
    let gpus = DRIVER.get().into_iter().flatten().filter(|it| it.process == std::process::id()).flat_map(|it| &it.gpus);
    gpus.filter_map(OnceLock::get).flatten().try_for_each(Gpu::synchronize)
}

pub struct Gpu {
    pub device: Device,
    pub(crate) driver_version: i32,
    /// Such as 90 for sm_90.
    pub(crate) architecture: i32,
    pub(crate) context: CUcontext,
    pub(crate) stream: CUstream,
    pub(crate) process: u32,
    pub(crate) pool: Pool,
    pub(crate) resources: Mutex<Resources>,
}

// SAFETY: any thread may use the driver's handles, and only a session uses the stream.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

/// Makes a context this thread's, and then restores the one that another library may have set.
pub struct Entered(());

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context.
        unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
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
        // SAFETY: the calls write through their first pointer, and the stream is made within the context.
        unsafe {
            let handle = fetch(|out| call!(sys::cuDeviceGet(out, device.id())))?;
            let attribute = |which| fetch(|out| call!(sys::cuDeviceGetAttribute(out, which, handle)));
            let mut gpu = Self {
                device,
                driver_version: driver.version,
                architecture: 10 * attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                context: fetch(|out| call!(sys::cuDevicePrimaryCtxRetain(out, handle)))?,
                stream: std::ptr::null_mut(),
                process: driver.process,
                pool: Pool::default(),
                resources: Mutex::default(),
            };
            let (_entered, flags) = (gpu.enter()?, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
            gpu.stream = fetch(|out| call!(sys::cuStreamCreate(out, flags)))?;
            Ok(gpu)
        }
    }

    pub(crate) fn enter(&self) -> Result<Entered> {
        ensure!(self.process == std::process::id(), "{} cannot be used after a fork", self.device);
        // SAFETY: the context is retained for ever.
        unsafe { call!(sys::cuCtxPushCurrent_v2(self.context)) }.map(|()| Entered(()))
    }

    pub fn synchronize(&'static self) -> Result<()> {
        self.session(|session| session.synchronize())
    }

    /// The free and the total bytes.
    pub fn memory(&self) -> Result<[usize; 2]> {
        let (_entered, [mut free, mut total]) = (self.enter()?, [0; 2]);
        // SAFETY: both are writable.
        unsafe { call!(sys::cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| [free, total])
    }

    /// Has this GPU's later work wait for the other's work so far.
    fn follow(&'static self, other: &'static Self) -> Result<()> {
        // SAFETY: an event is recorded in its own context, and may be destroyed while streams still wait for it.
        unsafe {
            let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            let event = other.session(|_| fetch(|out| call!(sys::cuEventCreate(out, flags))))?;
            let recorded = other.session(|_| call!(sys::cuEventRecord(event, other.stream)));
            let outcome =
                recorded.and_then(|()| self.session(|_| call!(sys::cuStreamWaitEvent(self.stream, event, 0))));
            outcome.and(other.session(|_| call!(sys::cuEventDestroy_v2(event))))
        }
    }

    /// Copies a dense view of another GPU's memory to one of this GPU's.
    pub fn copy_from(&'static self, other: &'static Self, source: &crate::View, target: &crate::View) -> Result<()> {
        let (from, to, bytes) = (source.address(), target.address(), source.spec().bytes().min(target.spec().bytes()));
        self.follow(other)?;
        // SAFETY: both views have that many bytes.
        self.session(|_| unsafe {
            call!(sys::cuMemcpyPeerAsync(to, self.context, from, other.context, bytes, self.stream))
        })?;
        other.follow(self)
    }
}
