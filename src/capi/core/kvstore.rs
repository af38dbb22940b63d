//! The key-value store, and its place in a cluster.

use std::ffi::CString;
use std::sync::Arc;

use mxide_kvstore::{Key, Pair};
pub use mxide_kvstore::{Role, Store};
use mxide_tensor::TryCollect;

use crate::boundary::prelude::*;
use crate::foreign::python;

pub struct KvStore {
    pub store: Store,
    /// The store's type, which callers may read as long as it lives.
    pub kind: CString,
}

impl Handle for KvStore {
    const KIND: &str = "KVStore";
}

impl std::ops::Deref for KvStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl KvStore {
    pub fn new(kind: &str) -> Result<Self> {
        let store = Store::new(kind)?;
        Ok(Self { kind: c_string(store.kind()), store })
    }

    pub fn broadcast(&self, values: &[Pair], targets: &[Pair]) -> Result<()> {
        self.init(values)?;
        self.pull(targets, true)
    }

    /// Without either function, a push stores its sum.
    ///
    /// # Safety
    /// The functions stay callable, with their context, while they are set.
    pub unsafe fn set_callbacks(&self, by_number: MXKVStoreUpdater, by_name: MXKVStoreStrUpdater, context: Opaque) {
        if by_number.is_none() && by_name.is_none() {
            return self.set_updater(None);
        }
        let update = move |key: &Key, place: usize, sum: NDArray, stored: NDArray| {
            // SAFETY: the caller keeps the functions callable, and they get the arguments that the header promises.
            call_back(|| unsafe {
                match (key, by_name, by_number) {
                    (Key::Name(name), Some(update), _) => {
                        update(c_string(name).as_ptr(), register(sum), register(stored), context.get())
                    }
                    (.., Some(update)) => update(key.number(place), register(sum), register(stored), context.get()),
                    _ => bail!("there is an updater only for names"),
                }
                Ok(())
            })
        };
        self.set_updater(Some(Arc::new(update)));
    }

    /// Is a server or the scheduler until the workers have finished.
    ///
    /// # Safety
    /// The controller stays callable, with its context, until then.
    pub unsafe fn serve(&self, controller: MXKVStoreServerController, context: *mut c_void) -> Result<()> {
        self.run(&|code: i32, body: &[u8]| {
            let controller = controller.ok_or_else(|| error!("there is no controller for the command {code}"))?;
            let terminated = body.iter().copied().chain([0]).try_vec()?;
            // SAFETY: the caller's.
            call_back(|| unsafe { controller(code, terminated.as_ptr().cast(), context) });
            Ok(())
        })
    }
}

pub fn send_command(handle: KVStoreHandle, code: c_int, body: &[u8]) -> Result<()> {
    let store = lookup::<KvStore>(handle)?;
    if store.must_run_itself(code) { python::set_optimizer(handle, body) } else { store.command(code, body) }
}

pub fn set_variables(variables: Attrs) -> Result<()> {
    mxide_kvstore::set_variables(variables);
    Ok(())
}

fn pairs(keys: impl Iterator<Item = Key>, arrays: &[NDArrayHandle]) -> Result<Vec<Pair>> {
    keys.zip(arrays).map(|(key, &array)| Ok((key, lookup(array)?))).collect()
}

/// # Safety
/// As for [`items`].
pub unsafe fn numbered(count: u32, keys: *const c_int, arrays: *const NDArrayHandle) -> Result<Vec<Pair>> {
    // SAFETY: the caller's.
    unsafe { pairs(items(keys, count)?.iter().map(|&key| Key::Number(key)), items(arrays, count)?) }
}

/// # Safety
/// As for [`texts`] and [`items`].
pub unsafe fn named(count: u32, keys: *const *const c_char, arrays: *const NDArrayHandle) -> Result<Vec<Pair>> {
    // SAFETY: the caller's.
    unsafe { pairs(texts(keys, count)?.into_iter().map(|key| Key::Name(key.into())), items(arrays, count)?) }
}
