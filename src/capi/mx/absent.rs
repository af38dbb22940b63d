//! The parts that front ends ask about when they start, and that this library has nothing in.

use std::ffi::CStr;

use crate::boundary::prelude::*;
use crate::registry::DescriptionOut;

const ITERATORS: [&CStr; 9] = [
    c"CSVIter",
    c"ImageDetRecordIter",
    c"ImageRecordIter_v1",
    c"ImageRecordUInt8Iter_v1",
    c"ImageRecordIter",
    c"ImageRecordUInt8Iter",
    c"ImageRecordInt8Iter",
    c"LibSVMIter",
    c"MNISTIter",
];

fn iterator_name(creator: DataIterCreator) -> Result<&'static CStr> {
    let name = ITERATORS.get(creator.addr().wrapping_sub(1));
    name.copied().ok_or_else(|| error!("{creator:?} is not the handle of a kind of iterator"))
}

/// Lists the kinds of data iterator. None is implemented.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(out_size: *mut u32, out_array: *mut *mut DataIterCreator) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set((1..=ITERATORS.len()).map(std::ptr::without_provenance_mut)))
}

/// Describes a kind of data iterator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIterInfo(
    creator: DataIterCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out =
        unsafe { DescriptionOut::new(name, description, num_args, [arg_names, arg_type_infos, arg_descriptions]) };
    guard(|| {
        out.name.set(iterator_name(creator)?.as_ptr())?;
        out.summary.set(c"Not implemented.".as_ptr())?;
        out.count.set(0)?;
        out.columns.into_iter().try_for_each(|column| column.set(keep(Vec::new())))
    })
}

/// Fails, since no data iterator is implemented.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterCreateIter(
    handle: DataIterCreator,
    _num_param: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    out: *mut DataIterHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let _out = unsafe { Out::new(out) };
    guard(|| bail!(NotImplemented: "the iterator {:?} is not implemented", iterator_name(handle)?))
}

/// Lists the packed functions, of which there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(out_size: *mut c_int, out_array: *mut *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set([]))
}
