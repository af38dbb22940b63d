//! The key-value store. Each function that takes numbers as keys has an `Ex` form that takes names.

use mxide_capi_core::kvstore::{KvStore, named, numbered};

use crate::prelude::*;

/// Makes a store of the type `local`, `device`, `nccl`, `dist_sync`, `dist_device_sync` or `dist_async`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreCreate(type_: *const c_char, out: *mut KVStoreHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(KvStore::new(text(type_)?)?)))
}

/// Frees a store. A cluster's worker waits here for the others.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreFree(handle: KVStoreHandle) -> c_int {
    guard(|| take::<KvStore>(handle)?.map_or(Ok(()), |store| store.close()))
}

/// Gets the type that a store was made with, which stays valid as long as the store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetType(handle: KVStoreHandle, type_: *mut *const c_char) -> c_int {
    let out = Out::new(type_);
    guard(|| out.set(lookup::<KvStore>(handle)?.kind.as_ptr()))
}

/// Has pushed gradients compressed. The parameters are `type`, which is `2bit`, and `threshold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetGradientCompression(
    handle: KVStoreHandle,
    num_params: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.set_compression(&attrs(keys, vals, num_params)?))
}

/// Gives each key its first value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInit(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.init(&numbered(num, keys, vals)?))
}

/// As `MXKVStoreInit`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInitEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.init(&named(num, keys, vals)?))
}

/// Sums the values of each key, and passes the sum to the updater, or else stores it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePush(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.push(&numbered(num, keys, vals)?, &[]))
}

/// As `MXKVStorePush`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.push(&named(num, keys, vals)?, &[]))
}

/// Copies each key's value to its array, unless that is sparse.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePull(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull(&numbered(num, keys, vals)?, true))
}

/// As `MXKVStorePull`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull(&named(num, keys, vals)?, true))
}

/// As `MXKVStorePull`, and to sparse arrays too unless `ignore_sparse` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: bool,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull(&numbered(num, keys, vals)?, ignore_sparse))
}

/// As `MXKVStorePullWithSparse`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullWithSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    _priority: c_int,
    ignore_sparse: bool,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull(&named(num, keys, vals)?, ignore_sparse))
}

/// Copies the rows in `row_ids` of each key's row-sparse value to its array, which keeps no others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparse(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull_rows(&numbered(num, keys, vals)?, &lookup_all(items(row_ids, num)?)?))
}

/// As `MXKVStorePullRowSparse`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparseEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.pull_rows(&named(num, keys, vals)?, &lookup_all(items(row_ids, num)?)?))
}

/// `MXKVStoreInit`, then `MXKVStorePull`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcast(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *const c_int,
    onum: mx_uint,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.broadcast(&numbered(vnum, vkeys, vals)?, &numbered(onum, okeys, outs)?))
}

/// As `MXKVStoreBroadcast`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreBroadcastEx(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *mut *const c_char,
    onum: mx_uint,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.broadcast(&named(vnum, vkeys, vals)?, &named(onum, okeys, outs)?))
}

/// `MXKVStorePush`, then `MXKVStorePull`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPull(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *const c_int,
    onum: mx_uint,
    okeys: *const c_int,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.push(&numbered(vnum, vkeys, vals)?, &numbered(onum, okeys, outs)?))
}

/// As `MXKVStorePushPull`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePushPullEx(
    handle: KVStoreHandle,
    vnum: mx_uint,
    vkeys: *mut *const c_char,
    onum: mx_uint,
    okeys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    outs: *mut NDArrayHandle,
    _priority: c_int,
) -> c_int {
    guard(|| lookup::<KvStore>(handle)?.push(&named(vnum, vkeys, vals)?, &named(onum, okeys, outs)?))
}

/// Sets the function that updates a stored value in place from a pushed sum. It must free both arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdater(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    guard(|| lookup::<KvStore>(handle).map(|store| store.set_callbacks(updater, None, Opaque::new(updater_handle))))
}

/// As `MXKVStoreSetUpdater`, with a function for names too. Without one, names are numbered in the order of their init.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdaterEx(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    str_updater: MXKVStoreStrUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    let context = Opaque::new(updater_handle);
    guard(|| lookup::<KvStore>(handle).map(|store| store.set_callbacks(updater, str_updater, context)))
}
