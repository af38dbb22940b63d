//! A store's place in a cluster, and its servers.

use std::ffi::{CStr, CString};

use mxide_kvstore::{Role, Store};

use crate::boundary::prelude::*;
use crate::foreign::python;

/// # Safety
/// `out` is null or writable.
unsafe fn count(handle: KVStoreHandle, out: *mut c_int, answer: impl FnOnce(&Store) -> usize) -> c_int {
    // SAFETY: the caller's.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(answer(&*lookup::<Store>(handle)?) as c_int))
}

/// Gets this worker's place among the workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetRank(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { count(handle, ret, Store::rank) }
}

/// Gets the number of workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetGroupSize(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { count(handle, ret, Store::worker_count) }
}

/// Counts the nodes that are known to be lost, among `node_id`: a sum of 1 (scheduler), 2 (servers) and 4 (workers).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetNumDeadNode(
    handle: KVStoreHandle,
    node_id: c_int,
    number: *mut c_int,
    _timeout_sec: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { count(handle, number, |store| store.lost_count(node_id)) }
}

/// Waits for all workers to call it.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreBarrier(handle: KVStoreHandle) -> c_int {
    guard(|| lookup::<Store>(handle)?.barrier())
}

/// # Safety
/// `out` is null or writable.
unsafe fn has_role(role: Role, out: *mut c_int) -> c_int {
    // SAFETY: the caller's.
    let out = unsafe { Out::new(out) };
    guard(|| out.set((Role::current()? == role).into()))
}

/// Gets whether this process trains, as it does unless `DMLC_ROLE` says otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { has_role(Role::Worker, ret) }
}

/// Gets whether this process is a parameter server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsServerNode(ret: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { has_role(Role::Server, ret) }
}

/// Gets whether this process is a cluster's scheduler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsSchedulerNode(ret: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { has_role(Role::Scheduler, ret) }
}

/// Sets the `DMLC_*` variables of a cluster, ahead of the environment's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(num_vars: u32, keys: *mut *const c_char, vals: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let (names, values) = unsafe { (texts(keys, num_vars), texts(vals, num_vars)) };
    guard(|| {
        mxide_kvstore::set_variables(names?.into_iter().zip(values?).map(|(name, value)| (name.into(), value.into())));
        Ok(())
    })
}

/// Sets whether freeing the store waits for the other workers, and then stops the servers.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreSetBarrierBeforeExit(handle: KVStoreHandle, barrier_before_exit: c_int) -> c_int {
    guard(|| lookup::<Store>(handle).map(|store| store.set_waits_at_exit(barrier_before_exit != 0)))
}

/// Is a server or the scheduler until the workers have finished. The controller gets the workers' commands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreRunServer(
    handle: KVStoreHandle,
    controller: MXKVStoreServerController,
    controller_handle: *mut c_void,
) -> c_int {
    let control = |code: i32, body: &[u8]| {
        let controller = controller.ok_or_else(|| error!("there is no controller for the command {code}"))?;
        let body = CString::new(body).map_err(|_| error!("the command {code} holds a null byte"))?;
        // SAFETY: the header's contract.
        unsafe { controller(code, body.as_ptr(), controller_handle) };
        Ok(())
    };
    guard(|| lookup::<Store>(handle)?.run(&control))
}

/// Sends a command to all servers, and waits for them. On MPI, the worker runs Python's optimizer (0) itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSendCommmandToServers(
    handle: KVStoreHandle,
    cmd_id: c_int,
    cmd_body: *const c_char,
) -> c_int {
    guard(|| {
        let store = lookup::<Store>(handle)?;
        ensure!(!cmd_body.is_null(), "the command's body is null");
        // SAFETY: the header's contract.
        let body = unsafe { CStr::from_ptr(cmd_body) }.to_bytes();
        if store.must_run_itself(cmd_id) { python::set_optimizer(handle, body) } else { store.command(cmd_id, body) }
    })
}
