//! Out-parameters.

use std::marker::PhantomData;

use mxide_tensor::{Result, error};

use super::keep;

/// Where a result goes. If the call fails before setting it, it becomes zero or null, so that it is safe to read.
pub struct Out<'a, T: Default>(*mut T, PhantomData<&'a mut T>);

impl<T: Default> Out<'_, T> {
    /// # Safety
    /// The pointer is null or writable until the result is dropped.
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer, PhantomData)
    }

    pub fn set(self, value: T) -> Result<()> {
        self.try_set(value).then_some(()).ok_or_else(|| error!("an output pointer is null"))
    }

    /// For a result that callers may decline with a null pointer.
    pub fn offer(self, value: T) {
        self.try_set(value);
    }

    pub fn set_len(self, len: usize) -> Result<()>
    where
        T: TryFrom<usize>,
    {
        self.set(len.try_into().map_err(|_| error!("{len} is too large for this function's result"))?)
    }

    fn try_set(mut self, value: T) -> bool {
        let pointer = std::mem::take(&mut self.0);
        if !pointer.is_null() {
            // SAFETY: `new` was promised that it is writable.
            unsafe { pointer.write(value) };
        }
        !pointer.is_null()
    }
}

impl<T: Default> Drop for Out<'_, T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: `new` was promised that it is writable.
            unsafe { self.0.write(T::default()) };
        }
    }
}

/// Where a list's length and address go.
pub struct ListOut<'a, N: Default, T>(Out<'a, N>, Out<'a, *mut T>);

impl<N: Default + TryFrom<usize>, T: 'static> ListOut<'_, N, T> {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(len: *mut N, items: *mut *mut T) -> Self {
        // SAFETY: the caller's.
        unsafe { Self(Out::new(len), Out::new(items)) }
    }

    pub fn set(self, items: impl IntoIterator<Item = T>) -> Result<()> {
        self.set_groups(items, 1)
    }

    /// For a flat list whose length counts groups, such as pairs of a key and a value.
    pub fn set_groups(self, items: impl IntoIterator<Item = T>, group_len: usize) -> Result<()> {
        let items: Vec<_> = items.into_iter().collect();
        let len = items.len() / group_len;
        self.1.set(keep(items))?;
        self.0.set_len(len)
    }
}
