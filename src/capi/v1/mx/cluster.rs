//! A store's place in a cluster, and its servers.

use mxide_capi_core::kvstore::{self, KvStore, Role};

use crate::prelude::*;

/// Gets this worker's place among the workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetRank(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    let out = Out::new(ret);
    guard(|| out.set_len(lookup::<KvStore>(handle)?.rank()))
}

/// Gets the number of workers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetGroupSize(handle: KVStoreHandle, ret: *mut c_int) -> c_int {
    let out = Out::new(ret);
    guard(|| out.set_len(lookup::<KvStore>(handle)?.worker_count()))
}

/// Counts the nodes that are known to be lost, among `node_id`: a sum of 1 (scheduler), 2 (servers) and 4 (workers).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetNumDeadNode(
    handle: KVStoreHandle,
    node_id: c_int,
    number: *mut c_int,
    _timeout_sec: c_int,
) -> c_int {
    let out = Out::new(number);
    guard(|| out.set_len(lookup::<KvStore>(handle)?.lost_count(node_id)))
}

/// Waits for all workers to call it.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreBarrier(handle: KVStoreHandle) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.barrier())
}

/// Gets whether this process trains, as it does unless `DMLC_ROLE` says otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    let out = Out::new(ret);
    guard(|| out.set((Role::current()? == Role::Worker).into()))
}

/// Gets whether this process is a parameter server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsServerNode(ret: *mut c_int) -> c_int {
    let out = Out::new(ret);
    guard(|| out.set((Role::current()? == Role::Server).into()))
}

/// Gets whether this process is a cluster's scheduler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsSchedulerNode(ret: *mut c_int) -> c_int {
    let out = Out::new(ret);
    guard(|| out.set((Role::current()? == Role::Scheduler).into()))
}

/// Sets the `DMLC_*` variables of a cluster, ahead of the environment's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(num_vars: u32, keys: *mut *const c_char, vals: *mut *const c_char) -> c_int {
    guard(|| kvstore::set_variables(attrs(keys, vals, num_vars)?))
}

/// Sets whether freeing the store waits for the other workers, and then stops the servers.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreSetBarrierBeforeExit(handle: KVStoreHandle, barrier_before_exit: c_int) -> c_int {
    guard(|| lookup::<KvStore>(handle).map(|store| store.set_waits_at_exit(barrier_before_exit != 0)))
}

/// Is a server or the scheduler until the workers have finished. The controller gets the workers' commands.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreRunServer(
    handle: KVStoreHandle,
    controller: MXKVStoreServerController,
    controller_handle: *mut c_void,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.serve(controller, controller_handle))
}

/// Sends a command to all servers, and waits for them. On MPI, the worker runs Python's optimizer (0) itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSendCommmandToServers(
    handle: KVStoreHandle,
    cmd_id: c_int,
    cmd_body: *const c_char,
) -> c_int {
    guard(|| kvstore::send_command(handle, cmd_id, bytes(cmd_body)?))
}
