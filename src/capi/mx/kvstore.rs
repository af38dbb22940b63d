//! The key-value store. Each function that takes numbers as keys has an `Ex` form that takes names.

use std::sync::Arc;

use mxide_kvstore::{Key, Pair, Store};

use crate::boundary::prelude::*;

impl Handle for Store {
    const KIND: &str = "KVStore";
}

trait CKey: Copy {
    /// # Safety
    /// The header's contract.
    unsafe fn read(self) -> Result<Key>;
}

impl CKey for c_int {
    unsafe fn read(self) -> Result<Key> {
        Ok(Key::Number(self))
    }
}

impl CKey for *const c_char {
    unsafe fn read(self) -> Result<Key> {
        // SAFETY: the caller's.
        Ok(Key::Name(unsafe { text(self) }?.into()))
    }
}

/// # Safety
/// The header's contract.
unsafe fn pairs(count: u32, keys: *const impl CKey, arrays: *mut NDArrayHandle) -> Result<Vec<Pair>> {
    // SAFETY: the caller's.
    unsafe {
        items(keys, count)?
            .iter()
            .zip(items(arrays, count)?)
            .map(|(key, &array)| Ok((key.read()?, lookup(array)?)))
            .collect()
    }
}

fn broadcast(store: &Store, values: &[Pair], targets: &[Pair]) -> Result<()> {
    store.init(values).and_then(|()| store.pull(targets, true))
}

fn exchange(
    handle: KVStoreHandle,
    call: fn(&Store, &[Pair], &[Pair]) -> Result<()>,
    values: Result<Vec<Pair>>,
    targets: Result<Vec<Pair>>,
) -> c_int {
    guard(|| call(&*lookup::<Store>(handle)?, &values?, &targets?))
}

/// Makes a store of the type `local`, `device`, `nccl`, `dist_sync`, `dist_device_sync` or `dist_async`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreCreate(type_: *const c_char, out: *mut KVStoreHandle) -> c_int {
    // SAFETY: the header's contract.
    let (kind, out) = unsafe { (text(type_), Out::new(out)) };
    guard(|| out.set(register(Store::new(kind?)?)))
}

/// Frees a store. A cluster's worker waits here for the others.
#[unsafe(no_mangle)]
pub extern "C" fn MXKVStoreFree(handle: KVStoreHandle) -> c_int {
    guard(|| {
        let store = lookup_optional::<Store>(handle)?;
        free::<Store>(handle)?;
        store.map_or(Ok(()), |store| store.close())
    })
}

/// Gets the type that a store was made with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreGetType(handle: KVStoreHandle, type_: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(type_) };
    guard(|| out.set(keep_text(lookup::<Store>(handle)?.kind())))
}

/// Has pushed gradients compressed. The parameters are `type`, which is `2bit`, and `threshold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetGradientCompression(
    handle: KVStoreHandle,
    num_params: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let params = unsafe { attrs(keys, vals, num_params) };
    guard(|| lookup::<Store>(handle)?.set_compression(&params?))
}

/// Gives each key its first value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInit(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.init(&unsafe { pairs(num, keys, vals) }?))
}

/// As `MXKVStoreInit`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreInitEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.init(&unsafe { pairs(num, keys, vals) }?))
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
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.push(&unsafe { pairs(num, keys, vals) }?, &[]))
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
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.push(&unsafe { pairs(num, keys, vals) }?, &[]))
}

/// Copies each key's value to its array, unless that is sparse.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePull(
    handle: KVStoreHandle,
    num: u32,
    keys: *const c_int,
    vals: *mut NDArrayHandle,
    priority: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXKVStorePullWithSparse(handle, num, keys, vals, priority, true) }
}

/// As `MXKVStorePull`, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullEx(
    handle: KVStoreHandle,
    num: u32,
    keys: *mut *const c_char,
    vals: *mut NDArrayHandle,
    priority: c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXKVStorePullWithSparseEx(handle, num, keys, vals, priority, true) }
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
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.pull(&unsafe { pairs(num, keys, vals) }?, ignore_sparse))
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
    // SAFETY: the header's contract.
    guard(|| lookup::<Store>(handle)?.pull(&unsafe { pairs(num, keys, vals) }?, ignore_sparse))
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
    // SAFETY: the header's contract.
    let (pairs, rows) = unsafe { (pairs(num, keys, vals), items(row_ids, num)) };
    guard(|| lookup::<Store>(handle)?.pull_rows(&pairs?, &lookup_all(rows?)?))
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
    // SAFETY: the header's contract.
    let (pairs, rows) = unsafe { (pairs(num, keys, vals), items(row_ids, num)) };
    guard(|| lookup::<Store>(handle)?.pull_rows(&pairs?, &lookup_all(rows?)?))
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
    // SAFETY: the header's contract.
    unsafe { exchange(handle, broadcast, pairs(vnum, vkeys, vals), pairs(onum, okeys, outs)) }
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
    // SAFETY: the header's contract.
    unsafe { exchange(handle, broadcast, pairs(vnum, vkeys, vals), pairs(onum, okeys, outs)) }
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
    // SAFETY: the header's contract.
    unsafe { exchange(handle, Store::push, pairs(vnum, vkeys, vals), pairs(onum, okeys, outs)) }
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
    // SAFETY: the header's contract.
    unsafe { exchange(handle, Store::push, pairs(vnum, vkeys, vals), pairs(onum, okeys, outs)) }
}

/// Sets the function that updates a stored value in place from a pushed sum. It must free both arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreSetUpdater(
    handle: KVStoreHandle,
    updater: MXKVStoreUpdater,
    updater_handle: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXKVStoreSetUpdaterEx(handle, updater, None, updater_handle) }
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
    guard(|| {
        ensure!(updater.is_some() || str_updater.is_some(), "the updater is null");
        let update = move |key: &Key, place: usize, sum: NDArray, stored: NDArray| {
            let number = key.number(place);
            // SAFETY: the header's contract.
            unsafe {
                match (key, str_updater, updater) {
                    (Key::Name(name), Some(by_name), _) => {
                        by_name(c_string(name).as_ptr(), register(sum), register(stored), context.get())
                    }
                    (.., Some(by_number)) => by_number(number, register(sum), register(stored), context.get()),
                    _ => bail!("there is an updater only for names"),
                }
            }
            Ok(())
        };
        lookup::<Store>(handle).map(|store| store.set_updater(Some(Arc::new(update))))
    })
}
