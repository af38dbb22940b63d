//! The symbol functions under their older names.

use mxide_graph::InputKind;

use super::{OpHandle, nn_uint};
use crate::boundary::prelude::*;
use crate::mx::operators::*;
use crate::mx::symbol::*;
use crate::mx::symbol_attrs::*;
use crate::mx::symbol_files::MXSymbolPrint;
use crate::registry::{handle_of, registry};

/// Sets this thread's last error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAPISetLastError(msg: *const c_char) {
    // SAFETY: the header's contract.
    set_last_error(unsafe { text(msg) }.unwrap_or_default());
}

/// The same as `MXGetLastError`.
#[unsafe(no_mangle)]
pub extern "C" fn NNGetLastError() -> *const c_char {
    last_error()
}

/// Finds an operator by its name or an alias.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpHandle(op_name: *const c_char, op_out: *mut OpHandle) -> c_int {
    // SAFETY: the header's contract.
    let (name, out) = unsafe { (text(op_name), Out::new(op_out)) };
    guard(|| out.set(handle_of(registry().find(name?)?)))
}

/// Describes an operator and its arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpInfo(
    op: OpHandle,
    real_name: *mut *const c_char,
    description: *mut *const c_char,
    num_doc_args: *mut nn_uint,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        MXSymbolGetAtomicSymbolInfo(
            op,
            real_name,
            description,
            num_doc_args,
            arg_names,
            arg_type_infos,
            arg_descriptions,
            std::ptr::null_mut(),
            return_type,
        )
    }
}

/// Sets several attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolSetAttrs(
    symbol: SymbolHandle,
    num_param: nn_uint,
    keys: *mut *const c_char,
    values: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let attrs = unsafe { attrs(keys, values, num_param) };
    guard(|| {
        let symbol = self::symbol(symbol)?;
        attrs?.iter().try_for_each(|(key, value)| symbol.set_attr(key, value))
    })
}

/// `MXSymbolListAttr` if `recursive_option` is 0, and otherwise `MXSymbolListAttrShallow`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListAttrs(
    symbol: SymbolHandle,
    recursive_option: c_int,
    out_size: *mut nn_uint,
    out: *mut *mut *const c_char,
) -> c_int {
    let list = if recursive_option == 0 { MXSymbolListAttr } else { MXSymbolListAttrShallow };
    // SAFETY: the header's contract.
    unsafe { list(symbol, out_size, out) }
}

fn kind_of(option: c_int) -> Result<Option<InputKind>> {
    match option {
        0 => Ok(None),
        1 => Ok(Some(InputKind::Argument)),
        2 => Ok(Some(InputKind::Auxiliary)),
        _ => bail!("the option must be 0, 1 or 2, but is {option}"),
    }
}

/// Lists the names of all variables (option 0), of the arguments (1) or of the auxiliary states (2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputNames(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_str_array) };
    guard(|| out.set(input_names(symbol, kind_of(option)?)?))
}

/// As `NNSymbolListInputNames`, but gets symbols, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputVariables(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_sym_array: *mut *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_sym_array) };
    guard(|| out.set(input_symbols(symbol, kind_of(option)?)?))
}

/// The same as `MXSymbolFree`.
#[unsafe(no_mangle)]
pub extern "C" fn NNSymbolFree(symbol: SymbolHandle) -> c_int {
    MXSymbolFree(symbol)
}

/// The same as `MXListAllOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListAllOpNames(out_size: *mut nn_uint, out_array: *mut *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXListAllOpNames(out_size, out_array) }
}

/// The same as `MXSymbolListAtomicSymbolCreators`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListUniqueOps(out_size: *mut nn_uint, out_array: *mut *mut OpHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolListAtomicSymbolCreators(out_size, out_array) }
}

/// The same as `MXSymbolCreateAtomicSymbol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateAtomicSymbol(
    op: OpHandle,
    num_param: nn_uint,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolCreateAtomicSymbol(op, num_param, keys, vals, out) }
}

/// The same as `MXSymbolCreateVariable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolCreateVariable(name, out) }
}

/// The same as `MXSymbolCreateGroup`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateGroup(
    num_symbols: nn_uint,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolCreateGroup(num_symbols, symbols, out) }
}

/// The same as `MXSymbolCopy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolCopy(symbol, out) }
}

/// The same as `MXSymbolPrint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolPrint(symbol, out_str) }
}

/// The same as `MXSymbolGetAttr`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetAttr(symbol, key, out, success) }
}

/// The same as `MXSymbolListOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListOutputNames(
    symbol: SymbolHandle,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolListOutputs(symbol, out_size, out_str_array) }
}

/// The same as `MXSymbolGetNumOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut nn_uint) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetNumOutputs(symbol, output_count) }
}

/// The same as `MXSymbolGetInternals`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetInternals(symbol, out) }
}

/// The same as `MXSymbolGetChildren`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetChildren(symbol, out) }
}

/// The same as `MXSymbolGetOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetOutput(symbol: SymbolHandle, index: nn_uint, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetOutput(symbol, index, out) }
}

/// The same as `MXSymbolCompose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: nn_uint,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolCompose(sym, name, num_args, keys, args) }
}
