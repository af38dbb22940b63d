//! Saving and loading arrays.

use mxide_capi_core::arrays::{self, ContentsOut};

use crate::prelude::*;

/// Saves arrays as a `.params` file, with names unless `keys` is null. A failure leaves the old file whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySave(
    fname: *const c_char,
    num_args: u32,
    args: *mut NDArrayHandle,
    keys: *mut *const c_char,
) -> c_int {
    guard(|| arrays::save(path(fname)?, items(args, num_args)?, &optional_texts(keys, num_args)?))
}

/// Loads a `.params` file of any version. The caller frees the arrays. There is a name for each, or for none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoad(
    fname: *const c_char,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    let out = ContentsOut { arrays: ListOut::new(out_size, out_arr), names: ListOut::new(out_name_size, out_names) };
    guard(|| out.load(path(fname)?))
}

/// As `MXNDArrayLoad`, from a file's bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromBuffer(
    ndarray_buffer: *const c_void,
    size: usize,
    out_size: *mut u32,
    out_arr: *mut *mut NDArrayHandle,
    out_name_size: *mut u32,
    out_names: *mut *mut *const c_char,
) -> c_int {
    let out = ContentsOut { arrays: ListOut::new(out_size, out_arr), names: ListOut::new(out_name_size, out_names) };
    guard(|| out.load_bytes(items(ndarray_buffer.cast(), size)?))
}

/// Gets one array as bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySaveRawBytes(
    handle: NDArrayHandle,
    out_size: *mut usize,
    out_buf: *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_buf.cast());
    guard(|| out.set_slice(&arrays::to_raw_bytes(&*lookup(handle)?)?))
}

/// Makes an array from what `MXNDArraySaveRawBytes` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromRawBytes(buf: *const c_void, size: usize, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(arrays::from_raw_bytes(items(buf.cast(), size)?)?))
}
