//! Operators and gradients that are written in a front end.

use crate::boundary::prelude::*;
use crate::foreign::{record_function, register_creator};

/// Registers a kind of `Custom` operator. Its callbacks run on the thread that calls the operator, may call the library
/// and wait, must free the arrays that they are given, and return 0 for a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(op_type: *const c_char, creator: CustomOpPropCreator) -> c_int {
    // SAFETY: the header's contract.
    let name = unsafe { text(op_type) };
    guard(|| {
        ensure!(creator.is_some(), "the creator is null");
        name.map(|name| register_creator(name, creator))
    })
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
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (inputs, outputs) =
            (lookup_all::<NDArray>(items(inputs, num_inputs)?)?, lookup_all::<NDArray>(items(outputs, num_outputs)?)?);
        let [inputs, outputs] =
            [&inputs, &outputs].map(|arrays| arrays.iter().map(|array| &**array).collect::<Vec<_>>());
        record_function(&inputs, &outputs, &items(callbacks, 1)?[0])
    })
}
