//! The interface from before operators, as a view of the operators that took its functions' names.

use std::ptr::null;

use mxide_capi_core::functions::{self, Function};
use mxide_capi_core::registry::DescriptionOut;

use crate::prelude::*;

/// Lists the functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListFunctions(out_size: *mut u32, out_array: *mut *mut FunctionHandle) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(functions::handles()))
}

/// Finds a function by its name, or gets null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetFunction(name: *const c_char, out: *mut FunctionHandle) -> c_int {
    let out = Out::new(out);
    guard(|| out.set(functions::find(text(name)?)))
}

/// Describes a function and its arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncGetInfo(
    fun: FunctionHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    let out = DescriptionOut::new(name, description, num_args, [arg_names, arg_type_infos, arg_descriptions]);
    Out::new(return_type).offer(c"".as_ptr());
    guard(|| out.set(Function::of(fun)?.describe()?))
}

/// Gets how many arrays a function reads, how many scalars it takes, and how many arrays it writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncDescribe(
    fun: FunctionHandle,
    num_use_vars: *mut u32,
    num_scalars: *mut u32,
    num_mutate_vars: *mut u32,
    type_mask: *mut c_int,
) -> c_int {
    let inputs = Out::new(num_use_vars);
    let scalars = Out::new(num_scalars);
    let outputs = Out::new(num_mutate_vars);
    let mask = Out::new(type_mask);
    guard(|| {
        let function = Function::of(fun)?;
        inputs.set(function.inputs)?;
        scalars.set_len(function.scalars.len())?;
        outputs.set(1)?;
        mask.set(function.type_mask)
    })
}

/// Calls a function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvoke(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
) -> c_int {
    guard(|| {
        let function = Function::of(fun)?;
        let parameters = function.read_parameters(scalar_args, null(), null(), 0)?;
        function.invoke(items(use_vars, function.inputs)?, parameters, item(mutate_vars)?)
    })
}

/// As `MXFuncInvoke`, with named parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvokeEx(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *mut c_char,
    param_vals: *mut *mut c_char,
) -> c_int {
    guard(|| {
        let function = Function::of(fun)?;
        let parameters = function.read_parameters(scalar_args, param_keys.cast(), param_vals.cast(), num_params)?;
        function.invoke(items(use_vars, function.inputs)?, parameters, item(mutate_vars)?)
    })
}
