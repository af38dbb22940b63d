//! Out-parameters.
//!
//! # Safety
//! A pointer given to a `new` is null, or writable until the result is dropped; it need not be aligned.

#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

use std::ffi::{c_char, c_int, c_void};
use std::marker::PhantomData;

use mxide_tensor::fallible;
use mxide_tensor::{Result, ensure, error};
use smallvec::SmallVec;

use super::handles::is_alive;
use super::{Forever, Site};

/// Where a result goes. If the call ends without setting it, it becomes zero or null, so that it is safe to read.
pub struct Out<'a, T: Default>(*mut T, PhantomData<&'a mut T>);

impl<T: Default> Out<'_, T> {
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer, PhantomData)
    }

    pub fn is_wanted(&self) -> bool {
        !self.0.is_null()
    }

    pub fn set(self, value: T) -> Result<()> {
        let is_wanted = self.is_wanted();
        self.offer(value);
        if is_wanted { Ok(()) } else { Err(error!("an output pointer is null")) }
    }

    /// For a result that callers may decline with a null pointer.
    pub fn offer(mut self, value: T) {
        self.write_once(value);
    }

    pub fn set_len(self, len: usize) -> Result<()>
    where
        T: TryFrom<usize>,
    {
        self.set(len.try_into().map_err(|_| error!("{len} is too large for this function's result"))?)
    }

    fn write_once(&mut self, value: T) {
        let pointer = std::mem::take(&mut self.0);
        if !pointer.is_null() {
            // SAFETY: `new` was promised that it is writable.
            unsafe { pointer.write_unaligned(value) };
        }
    }
}

impl<T: Default> Drop for Out<'_, T> {
    fn drop(&mut self) {
        self.write_once(T::default());
    }
}

/// Where a new handle goes. A failed call leaves a live handle there, which may be the call's own input or the object
/// that a program keeps until it has a better one. Anything else becomes null.
pub struct HandleOut<'a>(Out<'a, *mut c_void>);

impl HandleOut<'_> {
    #[inline]
    pub unsafe fn new(pointer: *mut *mut c_void) -> Self {
        // SAFETY: the caller's.
        Self(unsafe { Out::new(pointer) })
    }

    /// For the items of a list that the caller has allocated. A negative length means none.
    pub unsafe fn list(start: *mut *mut c_void, len: c_int) -> Result<Vec<Self>> {
        ensure!(len <= 0 || !start.is_null(), "an output pointer is null");
        // SAFETY: the caller's.
        Ok((0..len).map(|index| unsafe { Self::new(start.add(index as usize)) }).collect())
    }

    #[inline]
    pub fn set(mut self, handle: *mut c_void) -> Result<()> {
        Out(std::mem::take(&mut self.0.0), PhantomData).set(handle)
    }
}

impl Drop for HandleOut<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` was promised that it is valid, and any number is safe to look up.
        if self.0.is_wanted() && is_alive(unsafe { self.0.0.read_unaligned() }) {
            self.0.0 = std::ptr::null_mut();
        }
    }
}

/// Where a string's address goes.
pub struct TextOut<'a>(Out<'a, *const c_char>, Site);

impl TextOut<'_> {
    #[track_caller]
    pub unsafe fn new(pointer: *mut *const c_char) -> Self {
        // SAFETY: the caller's.
        Self(unsafe { Out::new(pointer) }, Site::here())
    }

    pub fn set(self, text: &str) -> Result<()> {
        fallible::ensure_room(text.len())?;
        self.0.set(self.1.keep(|arena| arena.text(text)))
    }

    /// For the functions that also say whether there is a string.
    pub fn set_if_found(self, text: Option<String>, is_found: Out<c_int>) -> Result<()> {
        let Some(text) = text else { return is_found.set(0) };
        self.set(&text)?;
        is_found.set(1)
    }
}

/// Where a list's address goes.
pub struct ItemsOut<'a, T>(Out<'a, *mut T>, Site);

impl<T: Copy> ItemsOut<'_, T> {
    #[track_caller]
    pub unsafe fn new(pointer: *mut *mut T) -> Self {
        // SAFETY: the caller's.
        Self(unsafe { Out::new(pointer) }, Site::here())
    }

    pub fn set(self, items: &[T]) -> Result<()> {
        fallible::ensure_room(size_of_val(items))?;
        self.0.set(self.1.keep(|arena| arena.items(items)))
    }

    /// For a list that callers may decline with a null pointer.
    pub fn offer(self, items: impl Iterator<Item = T>) {
        if self.0.is_wanted() {
            let items: SmallVec<[T; 8]> = items.collect();
            self.0.offer(self.1.keep(|arena| arena.items(&items)));
        }
    }
}

impl ItemsOut<'_, *const c_char> {
    pub fn set_texts(self, texts: &[impl AsRef<str>]) -> Result<()> {
        // Each has an address and a null byte too, and the blocks double as they are added.
        fallible::ensure_room(texts.iter().map(|text| 2 * (text.as_ref().len() + 24)).sum())?;
        self.0.set(self.1.keep(|arena| arena.texts(texts)))
    }
}

/// Where a list's length and address go.
pub struct ListOut<'a, N: Default, T> {
    len: Out<'a, N>,
    items: ItemsOut<'a, T>,
}

impl<N: Default + TryFrom<usize>, T: Copy> ListOut<'_, N, T> {
    #[track_caller]
    pub unsafe fn new(len: *mut N, items: *mut *mut T) -> Self {
        // SAFETY: the caller's.
        unsafe { Self { len: Out::new(len), items: ItemsOut::new(items) } }
    }

    pub fn set(self, items: impl IntoIterator<Item = T>) -> Result<()> {
        self.set_slice(&items.into_iter().collect::<SmallVec<[T; 8]>>())
    }

    pub fn set_slice(self, items: &[T]) -> Result<()> {
        self.items.set(items)?;
        self.len.set_len(items.len())
    }

    pub fn set_forever(self, list: Forever<T>) -> Result<()> {
        self.set_address(list.0.as_ptr(), list.0.len())
    }

    /// For a list that an object keeps.
    pub fn set_address(self, start: *const T, len: usize) -> Result<()> {
        self.items.0.set(start.cast_mut())?;
        self.len.set_len(len)
    }
}

impl<N: Default + TryFrom<usize>> ListOut<'_, N, *const c_char> {
    pub fn set_texts(self, texts: &[impl AsRef<str>]) -> Result<()> {
        self.items.set_texts(texts)?;
        self.len.set_len(texts.len())
    }

    /// The list has each key and then its value, and its length counts the pairs.
    pub fn set_pairs(self, pairs: &[(String, String)]) -> Result<()> {
        let texts: Vec<_> = pairs.iter().flat_map(|(key, value)| [key, value]).collect();
        self.items.set_texts(&texts)?;
        self.len.set_len(pairs.len())
    }
}
