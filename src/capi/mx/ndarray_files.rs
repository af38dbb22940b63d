//! Saving and loading arrays.

use mxide_runtime::NumpyShape;
use mxide_runtime::params_file::{self, Contents, Semantics};

use crate::boundary::prelude::*;

fn semantics() -> Semantics {
    match NumpyShape::current() {
        NumpyShape::Off => Semantics::Legacy,
        NumpyShape::ThisThread => Semantics::Numpy,
        NumpyShape::Everywhere => Semantics::Either,
    }
}

fn hand_out(
    (arrays, names): Contents,
    out: ListOut<u32, NDArrayHandle>,
    out_names: ListOut<u32, *const c_char>,
) -> Result<()> {
    out_names.set(keep_texts(names))?;
    out.set(arrays.into_iter().map(|array| register(array.map(NDArray::from).unwrap_or_default())))
}

/// Saves arrays as a `.params` file, with names unless `keys` is null. A failure leaves the old file whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySave(
    fname: *const c_char,
    num_args: u32,
    args: *mut NDArrayHandle,
    keys: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let (path, handles, names) =
        unsafe { (path(fname), items(args, num_args), texts(keys, if keys.is_null() { 0 } else { num_args })) };
    guard(|| {
        let arrays: Vec<_> = lookup_all::<NDArray>(handles?)?.iter().map(|array| array.try_array()).collect();
        params_file::save(path?, &arrays, &names?, Mode::current().numpy)
    })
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
    // SAFETY: the header's contract.
    let (path, out, names) =
        unsafe { (path(fname), ListOut::new(out_size, out_arr), ListOut::new(out_name_size, out_names)) };
    guard(|| hand_out(params_file::load(path?, semantics())?, out, names))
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
    // SAFETY: the header's contract.
    let (bytes, out, names) = unsafe {
        (items(ndarray_buffer.cast(), size), ListOut::new(out_size, out_arr), ListOut::new(out_name_size, out_names))
    };
    guard(|| hand_out(params_file::from_bytes(bytes?, semantics())?, out, names))
}

/// Gets one array as bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySaveRawBytes(
    handle: NDArrayHandle,
    out_size: *mut usize,
    out_buf: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_buf.cast::<*mut u8>()) };
    guard(|| {
        let mut bytes = Vec::new();
        params_file::write_array(&mut bytes, lookup::<NDArray>(handle)?.try_array().as_ref(), Mode::current().numpy)?;
        out.set(bytes)
    })
}

/// Makes an array from what `MXNDArraySaveRawBytes` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayLoadFromRawBytes(buf: *const c_void, size: usize, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let (bytes, out) = unsafe { (items(buf.cast(), size), Out::new(out)) };
    guard(|| {
        out.set(register(params_file::array_from_bytes(bytes?, semantics())?.map(NDArray::from).unwrap_or_default()))
    })
}
