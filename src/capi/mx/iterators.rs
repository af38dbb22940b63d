//! Data iterators.

use std::sync::{Mutex, OnceLock};

use mxide_io::{Batch, DataIter, KINDS, Kind};
use mxide_tensor::lock;

use crate::boundary::prelude::*;
use crate::registry::{Description, DescriptionOut};

type IterCell = Mutex<DataIter>;

impl Handle for IterCell {
    const KIND: &str = "DataIter";
}

/// A kind's handle is its place in the list, from 1.
fn kind_index(creator: DataIterCreator) -> Result<usize> {
    let index = Some(creator.addr().wrapping_sub(1)).filter(|&index| index < KINDS.len());
    index.ok_or_else(|| error!("{creator:?} is not the handle of a kind of iterator"))
}

fn describe(creator: DataIterCreator) -> Result<&'static Description> {
    static DESCRIPTIONS: OnceLock<Vec<Description>> = OnceLock::new();
    let describe = |kind: &Kind| Description::new(kind.name, kind.summary, "", &kind.fields());
    Ok(&DESCRIPTIONS.get_or_init(|| KINDS.iter().map(describe).collect())[kind_index(creator)?])
}

fn batch(handle: DataIterHandle) -> Result<Batch> {
    lock(&*lookup::<IterCell>(handle)?).current().cloned()
}

/// Lists the kinds of data iterator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListDataIters(out_size: *mut u32, out_array: *mut *mut DataIterCreator) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set((1..=KINDS.len()).map(std::ptr::without_provenance_mut)))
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
    guard(|| out.set(describe(creator)?))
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
    // SAFETY: the header's contract.
    let (attrs, out) = unsafe { (attrs(keys, vals, num_param), Out::new(out)) };
    guard(|| out.set(register(IterCell::new(KINDS[kind_index(handle)?].create(attrs?)?))))
}

/// Frees an iterator. The arrays that it gave stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterFree(handle: DataIterHandle) -> c_int {
    guard(|| free::<IterCell>(handle))
}

/// Moves to the next batch, and gives 1; or 0 at the end of the epoch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterNext(handle: DataIterHandle, out: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(lock(&*lookup::<IterCell>(handle)?).advance()?.into()))
}

/// Starts the next epoch.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterBeforeFirst(handle: DataIterHandle) -> c_int {
    guard(|| lock(&*lookup::<IterCell>(handle)?).reset())
}

/// Gets the batch's data, which the caller frees. Later batches do not overwrite it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetData(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(NDArray::from(batch(handle)?.data))))
}

/// Gets the batch's labels, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetLabel(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register(NDArray::from(batch(handle)?.label))))
}

/// Gets the row number or the id of each sample in the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetIndex(
    handle: DataIterHandle,
    out_index: *mut *mut u64,
    out_size: *mut u64,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_index) };
    guard(|| out.set(batch(handle)?.index))
}

/// Gets how many of the batch's last samples only fill it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXDataIterGetPadNum(handle: DataIterHandle, pad: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let pad = unsafe { Out::new(pad) };
    guard(|| pad.set_len(batch(handle)?.pad))
}
