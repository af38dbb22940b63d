//! Recording imperative calls, and their gradients.

use mxide_capi_core::autograd::{self, Backward};

use crate::prelude::*;

/// Sets whether this thread's calls are recorded, and gets the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsRecording(is_recording: c_int, prev: *mut c_int) -> c_int {
    let previous = Out::new(prev);
    guard(|| previous.set(Mode::set_recording(is_recording != 0).into()))
}

/// Sets whether this thread's calls behave as in training, and gets the previous setting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsTraining(is_training: c_int, prev: *mut c_int) -> c_int {
    let previous = Out::new(prev);
    guard(|| previous.set(Mode::set_training(is_training != 0).into()))
}

/// Gets whether this thread's calls are recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsRecording(curr: *mut bool) -> c_int {
    let current = Out::new(curr);
    guard(|| current.set(Mode::current().is_recording))
}

/// Gets whether this thread's calls behave as in training.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsTraining(curr: *mut bool) -> c_int {
    let current = Out::new(curr);
    guard(|| current.set(Mode::current().is_training))
}

/// Attaches a gradient array to each variable. A request is 0 for no gradient, 1 to write it, and 3 to add it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradMarkVariables(
    num_var: u32,
    var_handles: *mut NDArrayHandle,
    reqs_array: *mut u32,
    grad_handles: *mut NDArrayHandle,
) -> c_int {
    guard(|| {
        autograd::mark_variables(
            items(var_handles, num_var)?,
            items(reqs_array, num_var)?,
            items(grad_handles, num_var)?,
        )
    })
}

/// As `MXAutogradBackward`, with head gradients of ones and without retaining the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradComputeGradient(num_output: u32, output_handles: *mut NDArrayHandle) -> c_int {
    guard(|| Backward::of(items(output_handles, num_output)?).run().map(drop))
}

/// Stores the gradients of the outputs in the arrays that are attached to their variables. A null head gradient, or a
/// null list of them, means ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackward(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    retain_graph: c_int,
) -> c_int {
    guard(|| {
        let pass = Backward {
            head_gradients: optional_items(ograd_handles, num_output)?,
            retains_graph: retain_graph != 0,
            ..Backward::of(items(output_handles, num_output)?)
        };
        pass.run().map(drop)
    })
}

/// As `MXAutogradBackward`, but given variables, it returns new arrays with their gradients instead. `create_graph`
/// records the backward pass, for gradients of a higher order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackwardEx(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    num_variables: u32,
    var_handles: *mut NDArrayHandle,
    retain_graph: c_int,
    create_graph: c_int,
    is_train: c_int,
    grad_handles: *mut *mut NDArrayHandle,
    grad_stypes: *mut *mut c_int,
) -> c_int {
    let gradients = ItemsOut::new(grad_handles);
    let storage_types = ItemsOut::new(grad_stypes);
    guard(|| {
        let pass = Backward {
            heads: items(output_handles, num_output)?,
            head_gradients: optional_items(ograd_handles, num_output)?,
            variables: items(var_handles, num_variables)?,
            retains_graph: retain_graph != 0,
            creates_graph: create_graph != 0,
            is_training: is_train != 0,
        };
        pass.run_into(gradients, storage_types)
    })
}

/// Gets the recorded computation of an array as a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradGetSymbol(handle: NDArrayHandle, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_symbol(autograd::symbol_of(&*lookup(handle)?)?)))
}

/// Gets a new handle for the gradient that is attached to an array, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGrad(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(autograd::gradient_of(&*lookup(handle)?).map(register).unwrap_or_default()))
}

/// Makes a handle for the same elements, outside the recorded computation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayDetach(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(lookup::<NDArray>(handle)?.detach())))
}

/// Sets whether a variable's gradient counts as fresh. A backward pass makes it so.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDArraySetGradState(handle: NDArrayHandle, state: c_int) -> c_int {
    guard(|| autograd::set_gradient_fresh(&*lookup(handle)?, state != 0))
}

/// Gets whether a variable's gradient counts as fresh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGradState(handle: NDArrayHandle, out: *mut c_int) -> c_int {
    let out = Out::new(out);
    guard(|| out.set(autograd::is_gradient_fresh(&*lookup(handle)?).into()))
}
