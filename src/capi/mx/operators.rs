//! The operator registry.

use crate::boundary::prelude::*;
use crate::registry::{DescriptionOut, all_names, describe, handle_of, registry};

/// Lists every operator's name and aliases.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListAllOpNames(out_size: *mut u32, out_array: *mut *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set(all_names().map(|name| name.as_ptr())))
}

/// Lists every operator once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAtomicSymbolCreators(
    out_size: *mut u32,
    out_array: *mut *mut AtomicSymbolCreator,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set(registry().names().filter(|(name, def)| *name == def.name()).map(|(_, def)| handle_of(def))))
}

/// Gets an operator's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAtomicSymbolName(creator: AtomicSymbolCreator, name: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let name = unsafe { Out::new(name) };
    guard(|| name.set(describe(creator)?.name.as_ptr()))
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
    // SAFETY: the header's contract.
    let (out, count_key, _return_type) = unsafe {
        let columns = [arg_names, arg_type_infos, arg_descriptions];
        (DescriptionOut::new(name, description, num_args, columns), Out::new(key_var_num_args), Out::new(return_type))
    };
    guard(|| {
        let description = describe(creator)?;
        count_key.offer(description.count_key.as_ptr());
        out.set(description)
    })
}
