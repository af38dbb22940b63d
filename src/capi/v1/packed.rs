//! `mxnet/runtime/c_runtime_api.h`: packed functions, which take tagged values rather than text.

use mxide_capi_core::packed::{self, Argument, Function, MXNetValue, Object};

use crate::prelude::*;

pub type MXNetFunctionHandle = *mut c_void;
/// An integer or a list, which packed functions make and take.
pub type MXNetObjectHandle = *mut c_void;

/// Lists the names of the packed functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(out_size: *mut c_int, out_array: *mut *mut *const c_char) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(packed::names()))
}

/// Gets a packed function, which the caller frees, or null if none has that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncGetGlobal(name: *const c_char, out: *mut MXNetFunctionHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(packed::find(text(name)?)))
}

/// Calls a packed function. The caller frees an object or an array that it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncCall(
    func: MXNetFunctionHandle,
    arg_values: *mut MXNetValue,
    type_codes: *mut c_int,
    num_args: c_int,
    ret_val: *mut MXNetValue,
    ret_type_code: *mut c_int,
) -> c_int {
    let value = Out::new(ret_val);
    let code = Out::new(ret_type_code);
    guard(|| {
        let function = lookup::<Function>(func)?;
        let tagged = items(arg_values, num_args)?.iter().zip(items(type_codes, num_args)?);
        function.call(tagged.map(|(&value, &code)| Argument::read(value, code)).collect(), value, code)
    })
}

/// Frees a packed function's handle.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetFuncFree(func: MXNetFunctionHandle) -> c_int {
    guard(|| free::<Function>(func))
}

/// Frees an object that a packed function returned. Lists that hold it keep it.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetObjectFree(obj: MXNetObjectHandle) -> c_int {
    guard(|| free::<Object>(obj))
}
