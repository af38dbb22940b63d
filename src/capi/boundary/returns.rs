//! Keeps returned strings and arrays alive, per thread.
//!
//! What a function returns outlives that function's next call, and any number of calls of others: bindings call the
//! library again while they still read an earlier result.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::Location;

use rustc_hash::FxHashMap;

type Kept = Vec<Box<dyn Any>>;

#[derive(Default)]
struct Store {
    /// What the calls in progress have kept; a callback's calls come after its caller's.
    current: Kept,
    /// The results of each function's last two calls.
    by_function: FxHashMap<*const Location<'static>, [Kept; 2]>,
}

thread_local! {
    static STORE: RefCell<Store> = RefCell::default();
}

pub struct Call(usize);

pub fn begin_call() -> Call {
    Call(STORE.try_with(|store| store.borrow().current.len()).unwrap_or(0))
}

pub fn end_call(Call(first): Call, function: &'static Location<'static>) {
    let _ = STORE.try_with(|store| {
        let Store { current, by_function } = &mut *store.borrow_mut();
        if current.len() > first {
            let results = by_function.entry(function).or_default();
            results.swap(0, 1);
            results[0].clear();
            results[0].extend(current.drain(first..));
        }
    });
}

fn hold(value: Box<dyn Any>) {
    let mut value = Some(value);
    let _ = STORE.try_with(|store| store.borrow_mut().current.extend(value.take()));
    // Only a thread that is being torn down still has it.
    std::mem::forget(value);
}

/// The address of the items, for the caller to read.
pub fn keep<T: 'static>(mut items: Vec<T>) -> *mut T {
    // Callers may read the first item of an empty list, or take a null pointer for a failure.
    items.reserve(usize::from(items.is_empty()));
    let address = items.as_mut_ptr();
    hold(Box::new(items));
    address
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_else(|_| c_string(&text.replace('\0', "\\0")))
}

pub fn keep_text(text: &str) -> *const c_char {
    keep(c_string(text).into_bytes_with_nul()).cast_const().cast()
}

pub fn keep_texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<*const c_char> {
    let texts: Vec<_> = texts.into_iter().map(|text| c_string(text.as_ref())).collect();
    let addresses = texts.iter().map(|text| text.as_ptr()).collect();
    hold(Box::new(texts));
    addresses
}
