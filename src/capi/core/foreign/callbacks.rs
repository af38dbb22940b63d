//! What calling back into a front end takes.

use mxide_tensor::Shape;

use super::Tagged;
use crate::boundary::prelude::*;

/// The write request that every output is passed with: the runtime does any adding.
pub const WRITE: c_int = 1;

/// A copy of an `MXCallbackList`, whose deleter is called when it is dropped.
pub struct Callbacks {
    entries: Vec<(MXGenericCallback, Opaque)>,
    deleter: usize,
}

impl Callbacks {
    /// # Safety
    /// The list is valid, and its callbacks stay callable until the one at `deleter` has been called.
    pub unsafe fn new(list: &MXCallbackList, deleter: usize) -> Result<Self> {
        // SAFETY: the caller's.
        let (callbacks, contexts) =
            unsafe { (items(list.callbacks, list.num_callbacks)?, items(list.contexts, list.num_callbacks)?) };
        Ok(Self {
            entries: callbacks.iter().copied().zip(contexts.iter().copied().map(Opaque::new)).collect(),
            deleter,
        })
    }

    pub fn has(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|entry| entry.0.is_some())
    }

    /// Has `call` use a callback and its context, and fails unless that gives `Some` nonzero status.
    ///
    /// # Safety
    /// `F` is the header's type for this callback.
    pub unsafe fn call<F: Copy>(
        &self,
        index: usize,
        what: &str,
        call: impl FnOnce(F, *mut c_void) -> Option<c_int>,
    ) -> Result<()> {
        const { assert!(size_of::<F>() == size_of::<MXGenericCallback>()) };
        let status = self.entries.get(index).and_then(|(callback, context)| {
            // SAFETY: the caller's.
            call_back(|| call(unsafe { std::mem::transmute_copy(callback) }, context.get()))
        });
        ensure!(
            status.is_some_and(|status| status != 0),
            "its {what} callback {}",
            if status.is_some() { "failed" } else { "is missing" }
        );
        Ok(())
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        // SAFETY: both kinds of deleter have this type. Nobody is left to tell of a failure.
        let _ = unsafe { self.call(self.deleter, "delete", |delete: CustomOpDelFunc, state| Some(delete?(state))) };
    }
}

/// New handles, which the callback frees, and their tags.
pub fn handles(arrays: &Tagged) -> (Vec<NDArrayHandle>, Vec<c_int>) {
    arrays.iter().map(|(tag, array)| (register(NDArray::from(array.clone())), *tag as c_int)).unzip()
}

/// # Safety
/// `names` is null, or a list of strings that ends with a null pointer.
pub unsafe fn names(names: *mut *mut c_char) -> Result<Vec<String>> {
    ensure!(!names.is_null(), "a callback gave no list of names");
    // SAFETY: the caller's.
    unsafe {
        (0..)
            .map(|index| *names.add(index))
            .take_while(|name| !name.is_null())
            .map(|name| Ok(text(name)?.into()))
            .collect()
    }
}

/// Shapes as callbacks take them: a rank and a pointer for each.
pub struct ShapeTable {
    pub ranks: Vec<c_int>,
    pub dims: Vec<*mut c_int>,
    _storage: Vec<Vec<c_int>>,
}

impl ShapeTable {
    pub fn new<'a>(shapes: impl Iterator<Item = Option<&'a Shape>>) -> Result<Self> {
        let (ranks, mut storage): (Vec<c_int>, Vec<Vec<c_int>>) =
            shapes.map(dims_of::<c_int, c_int>).collect::<Result<_>>()?;
        Ok(Self { ranks, dims: storage.iter_mut().map(|dims| dims.as_mut_ptr()).collect(), _storage: storage })
    }

    /// # Safety
    /// Each pointer is null or has as many dimensions as its rank says.
    pub unsafe fn read(&self, shapes: &mut [Option<Shape>]) -> Result<()> {
        for ((shape, &rank), &dims) in shapes.iter_mut().zip(&self.ranks).zip(&self.dims) {
            // SAFETY: the caller's.
            *shape = if rank < 0 { None } else { shape_from(unsafe { items(dims, rank) }?)? };
        }
        Ok(())
    }
}
