//! Handles are ids in one table, so that a null, freed or mistaken one is an error and not a crash.

use std::any::Any;
use std::ffi::c_void;
use std::sync::{Arc, LazyLock, Mutex};

use mxide_graph::Symbol;
use mxide_runtime::{Array, CachedOp, Executor, NDArray};
use mxide_tensor::{Result, bail, lock};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use smallvec::SmallVec;

/// Something that a handle can stand for.
pub trait Handle: Any + Send + Sync {
    const KIND: &str;
}

/// Composing changes a symbol in place.
pub type SymbolCell = Mutex<Symbol>;

macro_rules! handles {
    ($($type:ty: $kind:literal),+) => {$(
        impl Handle for $type {
            const KIND: &str = $kind;
        }
    )+};
}

handles!(NDArray: "NDArray", SymbolCell: "Symbol", Executor: "Executor", CachedOp: "CachedOp");

type Table = SlotMap<DefaultKey, (Arc<dyn Any + Send + Sync>, &'static str)>;

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
    mxide_engine::hold_across_fork(|| Box::new(lock(&TABLE)));
    Mutex::default()
});

pub fn register<T: Handle>(object: T) -> *mut c_void {
    let object = Arc::new(object);
    std::ptr::without_provenance_mut(lock(&TABLE).insert((object, T::KIND)).data().as_ffi() as usize)
}

pub fn register_array(array: Array) -> *mut c_void {
    register(NDArray::from(array))
}

pub fn register_symbol(symbol: Symbol) -> *mut c_void {
    register(SymbolCell::new(symbol))
}

#[inline]
fn key_of(handle: *const c_void) -> DefaultKey {
    let key = KeyData::from_ffi(handle.addr() as u64);
    // Decoding repairs some numbers that no handle has.
    if key.as_ffi() == handle.addr() as u64 { key.into() } else { DefaultKey::null() }
}

pub(super) fn is_alive(handle: *const c_void) -> bool {
    lock(&TABLE).contains_key(key_of(handle))
}

pub fn lookup<T: Handle>(handle: *const c_void) -> Result<Arc<T>> {
    let entry = lock(&TABLE).get(key_of(handle)).cloned();
    match entry.map(|(object, kind)| (object.downcast(), kind)) {
        Some((Ok(object), _)) => Ok(object),
        Some((Err(_), kind)) => bail!("the handle {handle:?} is of the wrong kind: {kind} was passed for {}", T::KIND),
        None if handle.is_null() => bail!("the {} handle is null", T::KIND),
        None => bail!("the {} handle {handle:?} was freed, or never existed", T::KIND),
    }
}

pub fn lookup_optional<T: Handle>(handle: *const c_void) -> Result<Option<Arc<T>>> {
    (!handle.is_null()).then(|| lookup(handle)).transpose()
}

pub fn lookup_all<T: Handle>(handles: &[*mut c_void]) -> Result<SmallVec<[Arc<T>; 3]>> {
    let mut objects = SmallVec::new();
    for &handle in handles {
        objects.push(lookup(handle)?);
    }
    Ok(objects)
}

pub fn symbol(handle: *const c_void) -> Result<Symbol> {
    Ok(lock(&*lookup::<SymbolCell>(handle)?).clone())
}

/// Fails if the array is empty.
pub fn array(handle: *const c_void) -> Result<Array> {
    lookup::<NDArray>(handle)?.array()
}

pub fn arrays(handles: &[*mut c_void]) -> Result<Vec<Array>> {
    handles.iter().map(|&handle| array(handle)).collect()
}

/// Ends a handle, and gives its object. As with C's `free`, a null handle is fine.
pub fn take<T: Handle>(handle: *const c_void) -> Result<Option<Arc<T>>> {
    // This reference keeps the object's destructor from running under the table's lock.
    let object = lookup_optional::<T>(handle)?;
    lock(&TABLE).remove(key_of(handle));
    Ok(object)
}

pub fn free<T: Handle>(handle: *const c_void) -> Result<()> {
    take::<T>(handle).map(drop)
}
