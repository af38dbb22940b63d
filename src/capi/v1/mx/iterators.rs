//! Data iterators.

use mxide_capi_core::iterators::{self, Batches};
use mxide_capi_core::registry::DescriptionOut;

use crate::prelude::*;

/// Lists the kinds of data iterator. The list stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(out_size: *mut u32, out_array: *mut *mut DataIterCreator) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(iterators::kinds()))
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
    let out = DescriptionOut::new(name, description, num_args, [arg_names, arg_type_infos, arg_descriptions]);
    guard(|| out.set(iterators::describe(creator)?))
}

/// Makes an iterator, which starts to read ahead. Keys that are none of its parameters are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterCreateIter(
    handle: DataIterCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut DataIterHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(Batches::new(handle, attrs(keys, vals, num_param)?)?)))
}

/// Frees an iterator. The arrays that it gave stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterFree(handle: DataIterHandle) -> c_int {
    guard(|| free::<Batches>(handle))
}

/// Moves to the next batch, and gives 1; or 0 at the end of the epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterNext(handle: DataIterHandle, out: *mut c_int) -> c_int {
    let out = Out::new(out);
    guard(|| out.set(lookup::<Batches>(handle)?.advance()?.into()))
}

/// Starts the next epoch.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterBeforeFirst(handle: DataIterHandle) -> c_int {
    guard(|| lookup::<Batches>(handle)?.reset())
}

/// Gets the batch's data, which the caller frees. Later batches do not overwrite it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetData(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_array(lookup::<Batches>(handle)?.current()?.data)))
}

/// Gets the batch's labels, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetLabel(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_array(lookup::<Batches>(handle)?.current()?.label)))
}

/// Gets the row number or the id of each sample in the batch. The list stays valid until the next batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIndex(
    handle: DataIterHandle,
    out_index: *mut *mut u64,
    out_size: *mut u64,
) -> c_int {
    let out = ListOut::new(out_size, out_index);
    guard(|| lookup::<Batches>(handle)?.hand_out_ids(out))
}

/// Gets how many of the batch's last samples only fill it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetPadNum(handle: DataIterHandle, pad: *mut c_int) -> c_int {
    let out = Out::new(pad);
    guard(|| out.set_len(lookup::<Batches>(handle)?.current()?.pad))
}
