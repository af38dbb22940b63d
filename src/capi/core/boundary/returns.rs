//! Keeps returned strings and lists alive, at least as long as MXNet does.
//!
//! MXNet writes each result over the last in a few buffers of the calling thread. Here each out-parameter of each
//! function has two buffers of its own on each thread, and uses them in turn. So a result stays as it is through that
//! parameter's next result, and through any number of other calls: bindings call the library again while they still
//! read one. After that its memory is written over, but it is not freed before the thread ends unless it is large.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::Location;

use mxide_tensor::names;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The sizes of an arena's first block, and of the largest that it holds on to, in words.
const FIRST_BLOCK: usize = 16;
const LARGEST_KEPT_BLOCK: usize = 1 << 17;

/// Memory for one result. Its blocks never move or grow.
#[derive(Default)]
pub struct Arena {
    blocks: Vec<Vec<u64>>,
    current: usize,
}

impl Arena {
    fn rewind(&mut self) {
        self.blocks.retain(|block| block.capacity() <= LARGEST_KEPT_BLOCK);
        self.blocks.iter_mut().for_each(Vec::clear);
        self.current = 0;
    }

    /// Zeroed room for some bytes. It is never empty, since callers may read the first item of an empty list.
    fn allocate(&mut self, bytes: usize) -> *mut u8 {
        let words = bytes.div_ceil(size_of::<u64>()).max(1);
        let is_too_full = |block: &&Vec<u64>| block.capacity() - block.len() < words;
        self.current += self.blocks[self.current..].iter().take_while(is_too_full).count();
        if self.current == self.blocks.len() {
            self.blocks.push(Vec::with_capacity(words.max(FIRST_BLOCK << self.current)));
        }
        let block = &mut self.blocks[self.current];
        let start = block.len();
        block.resize(start + words, 0);
        block.as_mut_ptr().wrapping_add(start).cast()
    }

    pub fn items<T: Copy>(&mut self, items: &[T]) -> *mut T {
        const { assert!(align_of::<T>() <= align_of::<u64>()) };
        let copy = self.allocate(size_of_val(items)).cast::<T>();
        // SAFETY: the room is new, aligned and large enough.
        unsafe { copy.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        copy
    }

    /// The bytes, and then a null byte.
    pub fn terminated(&mut self, bytes: &[u8]) -> *const c_char {
        let copy = self.allocate(bytes.len() + 1);
        // SAFETY: the room is new and large enough.
        unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        copy.cast()
    }

    pub fn text(&mut self, text: &str) -> *const c_char {
        self.terminated(&names::to_bytes(text))
    }

    pub fn texts(&mut self, texts: &[impl AsRef<str>]) -> *mut *const c_char {
        let addresses: SmallVec<[_; 8]> = texts.iter().map(|text| self.text(text.as_ref())).collect();
        self.items(&addresses)
    }
}

thread_local! {
    static STORE: RefCell<FxHashMap<*const Location<'static>, [Arena; 2]>> = RefCell::default();
}

/// An out-parameter of a function, known by the place in the source that names it.
#[derive(Clone, Copy)]
pub struct Site(&'static Location<'static>);

impl Site {
    #[track_caller]
    #[inline]
    pub fn here() -> Self {
        Self(Location::caller())
    }

    pub(super) fn is_store_alive() -> bool {
        STORE.try_with(|_| ()).is_ok()
    }

    /// Has `write` copy this site's next result to where it will stay. It must not keep anything else meanwhile.
    pub fn keep<R>(self, write: impl FnOnce(&mut Arena) -> R) -> R {
        if !Self::is_store_alive() {
            // The thread is being torn down.
            return write(Box::leak(Box::default()));
        }
        STORE.with_borrow_mut(|store| {
            let [newer, older] = store.entry(self.0).or_default();
            std::mem::swap(newer, older);
            newer.rewind();
            write(newer)
        })
    }
}

/// A list that is never freed, such as those of the registry.
#[derive(Clone, Copy)]
pub struct Forever<T: 'static>(pub &'static [T]);

/// What may be in a list that all threads read.
///
/// # Safety
/// The type has only numbers and raw pointers. Those are `!Sync` just as a caution, since reading through one is unsafe.
pub unsafe trait Plain: Copy {}

// SAFETY: it is a raw pointer.
unsafe impl<T> Plain for *const T {}
// SAFETY: it is a raw pointer.
unsafe impl<T> Plain for *mut T {}
// SAFETY: it has a raw pointer and a flag.
unsafe impl Plain for crate::types::LibFeature {}

// SAFETY: the list is only read, and `Plain` items have no interior mutability and belong to no thread.
unsafe impl<T: Plain> Send for Forever<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Plain> Sync for Forever<T> {}

impl<T> Forever<T> {
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        let mut items: Vec<_> = items.into_iter().collect();
        // Even an empty list has an address that may be read.
        items.reserve(usize::from(items.is_empty()));
        Self(items.leak())
    }
}

impl Forever<*const c_char> {
    pub fn texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(texts.into_iter().map(|text| c_string(text).into_raw().cast_const()))
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(names::to_bytes(text)).unwrap_or_else(|_| c_string(&text.replace('\0', "\\0")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_overwritten_only_by_its_sites_second_next() {
        let [site, other] = [Site::here(), Site::here()];
        let keep = |site: Site, value: u32, len: usize| site.keep(|arena| arena.items(&vec![value; len]));
        let first = keep(site, 1, 3);
        keep(site, 2, 5000);
        (0..9).for_each(|_| _ = keep(other, 3, 3));
        // SAFETY: it is small, so it lasts as long as this thread.
        assert_eq!(unsafe { *first }, 1);
        keep(site, 4, 5000);
        keep(site, 5, 3);
        assert_eq!(keep(site, 6, 3), first);
    }
}
