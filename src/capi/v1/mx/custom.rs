//! Operators and gradients that are written in a front end.

use mxide_capi_core::foreign::{record_function, register_creator};

use crate::prelude::*;

/// Registers a kind of `Custom` operator. Its callbacks run on the thread that calls the operator, may call the library
/// and wait, must free the arrays that they are given, and return 0 for a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(op_type: *const c_char, creator: CustomOpPropCreator) -> c_int {
    guard(|| text(op_type).map(|name| register_creator(name, creator)))
}

/// Records that the outputs were computed from the inputs, with callbacks that give the gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomFunctionRecord(
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: c_int,
    outputs: *mut NDArrayHandle,
    callbacks: *mut MXCallbackList,
) -> c_int {
    guard(|| record_function(items(inputs, num_inputs)?, items(outputs, num_outputs)?, &item(callbacks)?))
}
