//! Copies and sums between GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;

use mxide_tensor::{DType, Result, ensure};
use parking_lot::Mutex;

use crate::api::cuda::{self, CUresult};
use crate::api::nccl::{self, ncclComm_t, ncclDataType_t, ncclRedOp_t};
use crate::api::{Status, call, fetch, status};
use crate::event::Event;
use crate::settings::ALLOWS_PEER_ACCESS;
use crate::{Gpu, View, unsupported};

impl Gpu {
    /// Lets this GPU reach the other's memory, where it can. Otherwise copies pass through the host.
    fn enable_access_to(&self, other: &Self) -> Result<()> {
        static TRIED: Mutex<BTreeSet<[i32; 2]>> = Mutex::new(BTreeSet::new());
        let _entered = self.enter()?;
        let is_new = TRIED.lock().insert([self.handle, other.handle]);
        if !is_new || !*ALLOWS_PEER_ACCESS {
            return Ok(());
        }
        // SAFETY: it writes an integer through its only pointer.
        if unsafe { fetch(|out| call!(cuda::cuDeviceCanAccessPeer(out, self.handle, other.handle))) }? == 0 {
            return Ok(());
        }
        // SAFETY: the context is retained for ever.
        let status = unsafe { status!(cuda::cuCtxEnablePeerAccess(other.context, 0)) }?;
        let harmless = [CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, CUresult::CUDA_ERROR_TOO_MANY_PEERS];
        if harmless.map(|known| known as Status).contains(&status) {
            return Ok(());
        }
        cuda::LIBRARY.check("cuCtxEnablePeerAccess", status)
    }
}

impl View {
    /// Copies a dense view to one of its size on another GPU.
    pub fn copy_to_peer(&self, target: &Self) -> Result<()> {
        assert!(self.is_dense() && target.is_dense() && self.bytes() == target.bytes());
        let [from, to] = [self, target].map(Self::gpu);
        from.enable_access_to(to)?;
        to.enable_access_to(from)?;
        Event::record(from)?.hold_back(to)?;
        let _entered = to.enter()?;
        // SAFETY: both views have that many bytes. The source's stream waits for the copy before it reuses them.
        unsafe {
            call!(cuda::cuMemcpyPeerAsync(
                target.address(),
                to.context,
                self.address(),
                from.context,
                self.bytes(),
                to.stream
            ))
        }?;
        Event::record(to)?.hold_back(from)
    }
}

pub fn has_nccl() -> bool {
    nccl::LIBRARY.require().is_ok()
}

/// A communicator for each GPU of a group. They last as long as the process.
struct Communicators(Vec<ncclComm_t>);

// SAFETY: any thread may use a communicator, and the lock of `GROUPS` keeps them apart.
unsafe impl Send for Communicators {}

/// By the GPUs' numbers, in rising order. The lock also gives all GPUs the same order of sums, without which NCCL
/// hangs.
static GROUPS: Mutex<BTreeMap<Vec<i32>, Communicators>> = Mutex::new(BTreeMap::new());

fn nccl_type(dtype: DType) -> Result<ncclDataType_t> {
    Ok(match dtype {
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        DType::F16 => ncclDataType_t::ncclFloat16,
        DType::BF16 => ncclDataType_t::ncclBfloat16,
        DType::U8 => ncclDataType_t::ncclUint8,
        DType::I8 => ncclDataType_t::ncclInt8,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::Bool => return unsupported(),
    })
}

/// Adds dense views that are each on a GPU of their own. `total` is on one of those.
pub fn sum_with_nccl(terms: &[View], total: &View) -> Result<()> {
    assert!(terms.iter().chain([total]).all(|view| view.is_dense() && view.spec() == total.spec()));
    let mut terms = terms.to_vec();
    terms.sort_by_key(|term| term.gpu().device.id());
    let devices: Vec<_> = terms.iter().map(|term| term.gpu().device.id()).collect();
    ensure!(devices.is_sorted_by(|a, b| a < b), "NCCL takes one term from each GPU, not those of {devices:?}");
    let root = devices.binary_search(&total.gpu().device.id()).expect("the total is beside a term");
    let kind = nccl_type(total.dtype)?;

    let _entered = total.gpu().enter()?;
    let mut groups = GROUPS.lock();
    if !groups.contains_key(&devices) {
        let mut handles = vec![std::ptr::null_mut(); devices.len()];
        // SAFETY: both lists have that length.
        unsafe { call!(nccl::ncclCommInitAll(handles.as_mut_ptr(), devices.len() as i32, devices.as_ptr())) }?;
        groups.insert(devices.clone(), Communicators(handles));
    }
    let contribute = |(rank, term): (usize, &View)| {
        let target = if rank == root { total.address() } else { term.address() };
        // SAFETY: the views hold that many elements, and only the root writes. Each rank runs on its own GPU's stream,
        // before any reuse of its memory.
        unsafe {
            call!(nccl::ncclReduce(
                term.address() as *const c_void,
                target as *mut c_void,
                total.shape.size(),
                kind,
                ncclRedOp_t::ncclSum,
                root as i32,
                groups[&devices].0[rank],
                term.gpu().stream.cast(),
            ))
        }
    };
    // SAFETY: it takes no argument. One thread may serve several ranks only within a group.
    unsafe { call!(nccl::ncclGroupStart()) }?;
    let outcome = terms.iter().enumerate().try_for_each(contribute);
    // SAFETY: it ends the group that this thread began.
    outcome.and(unsafe { call!(nccl::ncclGroupEnd()) })
}
