//! Calling an operator on arrays.

use mxide_capi_core::imperative::{self, OutputsOut, Parameters};

use crate::prelude::*;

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
    let out = OutputsOut::new(num_outputs, outputs);
    guard(|| {
        let parameters = Parameters::read(param_keys, param_vals, num_params)?;
        imperative::invoke(creator, items(inputs, num_inputs)?, &parameters, out)
    })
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
    let out = OutputsOut::new(num_outputs, outputs).with_storage_types(out_stypes);
    guard(|| {
        let parameters = Parameters::read(param_keys, param_vals, num_params)?;
        imperative::invoke(creator, items(inputs, num_inputs)?, &parameters, out)
    })
}
