//! The operator registry.

use std::ptr::null;

use mxide_capi_core::registry::{self, DescriptionOut};

use crate::prelude::*;

/// Lists every operator's name and aliases. The list stays valid for ever, as does all that describes an operator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListAllOpNames(out_size: *mut u32, out_array: *mut *mut *const c_char) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(registry::names()))
}

/// Lists every operator once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAtomicSymbolCreators(
    out_size: *mut u32,
    out_array: *mut *mut AtomicSymbolCreator,
) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(registry::handles()))
}

/// Gets an operator's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolName(creator: AtomicSymbolCreator, name: *mut *const c_char) -> c_int {
    let out = Out::new(name);
    guard(|| out.set(registry::describe(creator)?.name()))
}

/// Describes an operator and its arguments. `key_var_num_args` is the parameter that counts the inputs, or empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolInfo(
    creator: AtomicSymbolCreator,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    key_var_num_args: *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    let out = DescriptionOut::new(name, description, num_args, [arg_names, arg_type_infos, arg_descriptions]);
    let count_key = Out::new(key_var_num_args);
    Out::new(return_type).offer(null());
    guard(|| {
        let description = registry::describe(creator)?;
        count_key.offer(description.count_key());
        out.set(description)
    })
}
