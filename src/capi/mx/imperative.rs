//! Calling an operator on arrays.

use std::cell::RefCell;
use std::ffi::CStr;

use mxide_graph::Op;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::ndarray::storage_type;
use crate::boundary::prelude::*;
use crate::registry::def_of;

/// Parsed operators that each thread remembers. When there are more, it starts again.
const MOST_PARSED: usize = 512;

/// # Safety
/// `keys` and `values` hold strings, or null pointers.
pub(super) unsafe fn parse(
    creator: AtomicSymbolCreator,
    input_count: usize,
    keys: &[*const c_char],
    values: &[*const c_char],
) -> Result<Op> {
    thread_local!(static PARSED: RefCell<FxHashMap<Box<[u8]>, Op>> = RefCell::default());
    let mut call = SmallVec::<[u8; 256]>::new();
    call.extend_from_slice([creator.addr(), input_count].map(usize::to_ne_bytes).as_flattened());
    for &text in keys.iter().chain(values) {
        ensure!(!text.is_null(), "a parameter's key or value is null");
        // SAFETY: the caller's.
        call.extend_from_slice(unsafe { CStr::from_ptr(text) }.to_bytes_with_nul());
    }
    if let Ok(Some(op)) = PARSED.try_with(|parsed| parsed.borrow().get(&*call).cloned()) {
        return Ok(op);
    }
    // SAFETY: the caller's.
    let (def, mut attrs) = (def_of(creator)?, unsafe { attrs(keys.as_ptr(), values.as_ptr(), keys.len()) }?);
    if !def.count_key().is_empty() {
        attrs.entry(def.count_key().into()).or_insert_with(|| input_count.to_string());
    }
    let op = Op::parse(def, attrs)?;
    if !op.traits().is_procedure {
        let _ = PARSED.try_with(|parsed| {
            let mut parsed = parsed.borrow_mut();
            if parsed.len() == MOST_PARSED {
                parsed.clear();
            }
            parsed.insert(call[..].into(), op.clone())
        });
    }
    Ok(op)
}

/// The parameters through which a call takes its output arrays, or else returns new ones.
pub(crate) struct OutputSlots {
    pub count: *mut c_int,
    pub handles: *mut *mut NDArrayHandle,
    /// Null if the caller does not ask.
    pub storage_types: *mut *const c_int,
}

impl OutputSlots {
    /// Calls `invoke` with the inputs and the given outputs, and hands its results out.
    ///
    /// # Safety
    /// The header's contract.
    pub unsafe fn fill(
        self,
        inputs: Result<&[NDArrayHandle]>,
        invoke: impl FnOnce(&[&NDArray], &[&NDArray]) -> Result<SmallVec<[NDArray; 1]>>,
    ) -> Result<()> {
        // SAFETY: the caller's.
        let storage_types = unsafe { Out::new(self.storage_types) };
        ensure!(!self.count.is_null() && !self.handles.is_null(), "an output pointer is null");
        // SAFETY: the caller's.
        let (given, new) = unsafe {
            match *self.handles {
                given if given.is_null() => (&[][..], Some(ListOut::new(self.count, self.handles))),
                given => (items(given, *self.count)?, None),
            }
        };
        let (inputs, given) = (lookup_all::<NDArray>(inputs?)?, lookup_all::<NDArray>(given)?);
        ensure!(new.is_some() || !given.is_empty(), "a list of output arrays was given, but it is empty");
        let mut arrays = SmallVec::<[&NDArray; 6]>::new();
        inputs.iter().chain(&given).for_each(|array| arrays.push(array));
        let (inputs, given) = arrays.split_at(inputs.len());
        let outputs = invoke(inputs, given)?;
        if !self.storage_types.is_null() {
            let all = given.iter().copied().chain(outputs.iter().filter(|_| given.is_empty()));
            storage_types.set(keep(all.map(storage_type).collect()))?;
        }
        new.map_or(Ok(()), |new| new.set(outputs.into_iter().map(register)))
    }
}

/// Calls an operator. If `*outputs` is null it gets new arrays, which the caller frees; otherwise it holds the
/// `*num_outputs` arrays to write to. An error in the computation itself surfaces when a result is read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvoke(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
) -> c_int {
    let no_stypes = std::ptr::null_mut();
    // SAFETY: the header's contract.
    unsafe {
        MXImperativeInvokeEx(
            creator,
            num_inputs,
            inputs,
            num_outputs,
            outputs,
            num_params,
            param_keys,
            param_vals,
            no_stypes,
        )
    }
}

/// As `MXImperativeInvoke`, and gets each output's storage type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXImperativeInvokeEx(
    creator: AtomicSymbolCreator,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *const c_char,
    param_vals: *mut *const c_char,
    out_stypes: *mut *const c_int,
) -> c_int {
    let slots = OutputSlots { count: num_outputs, handles: outputs, storage_types: out_stypes };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        slots.fill(items(inputs, num_inputs), |inputs, given| {
            let op = parse(creator, inputs.len(), items(param_keys, num_params)?, items(param_vals, num_params)?)?;
            mxide_runtime::invoke(&op, Mode::current(), inputs, given)
        })
    })
}
