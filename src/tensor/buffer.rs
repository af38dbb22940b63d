use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::pool::{self, Block};
use crate::{Result, reserve};

/// Bytes that are aligned for every element type. Unlike a `Vec`'s, their allocation can fail with an error.
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
    _block: Option<Block>,
    pub(crate) foreign_owner: Option<Box<dyn Any + Send + Sync>>,
}

// SAFETY: only `start` stands in the way. It points into `_block`, or into memory that `foreign_owner` keeps, and both of
// those are `Send`.
unsafe impl Send for Buffer {}
// SAFETY: safe code can write the bytes only through `&mut Buffer`, so threads that share a buffer only read.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer whose contents are whatever its last user left.
    pub fn new(len: usize) -> Result<Self> {
        reserve::ensure_held()?;
        Ok(Self::from_block(pool::take(len)?.0, len))
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        reserve::ensure_held()?;
        let (mut block, is_zero) = pool::take(len)?;
        let is_zero = is_zero || block.clear_lazily();
        let mut buffer = Self::from_block(block, len);
        if !is_zero {
            buffer.fill(0);
        }
        Ok(buffer)
    }

    fn from_block(block: Block, len: usize) -> Self {
        Self { start: block.start(), len, _block: Some(block), foreign_owner: None }
    }

    /// Wraps memory that something else allocated, and drops `owner` when done with it.
    ///
    /// # Safety
    /// The `len` bytes at `start` are initialised, stay valid while `owner` lives, and are aligned for the elements that
    /// they hold. Nothing else writes them while the buffer lends them, or reads them while it lends them mutably.
    pub unsafe fn from_foreign(start: NonNull<u8>, len: usize, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { start, len, _block: None, foreign_owner: Some(owner) }
    }

    /// The address of the bytes, for callers outside Rust.
    pub fn address(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: a block has at least `len` bytes, which were zeroed when it was made, and the buffer owns it. For other
        // memory, the caller of `from_foreign` promised as much. The loan ends before the buffer does.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are valid for the reasons in `deref`. Every loan of them borrows the buffer, so `&mut self`
        // rules out another.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// A kernel's working memory. Use it instead of a `Vec` wherever the caller's data decides the length.
pub struct Scratch<T>(Buffer, PhantomData<T>);

impl<T: Pod> Scratch<T> {
    /// Elements whose values are whatever the memory's last user left.
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self(Buffer::new(len.saturating_mul(size_of::<T>()))?, PhantomData))
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        Ok(Self(Buffer::zeroed(len.saturating_mul(size_of::<T>()))?, PhantomData))
    }
}

impl<T: Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_memory_is_cleared_on_request() {
        for len in [0, 100, 40_000, 3 << 20] {
            Buffer::new(len).unwrap().fill(7);
            assert!(Buffer::zeroed(len).unwrap().iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for len in [1 << 60, usize::MAX] {
            assert!(Buffer::new(len).is_err_and(|error| error.to_string().contains("out of memory")));
        }
    }
}
