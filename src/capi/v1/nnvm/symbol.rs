//! The symbol functions under their older names.

use std::ptr::null;

use mxide_capi_core::registry::{self, DescriptionOut};
use mxide_capi_core::symbols::{self, Listed, derive};

use super::{OpHandle, nn_uint};
use crate::prelude::*;

/// Sets this thread's last error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAPISetLastError(msg: *const c_char) {
    set_last_error(&String::from_utf8_lossy(bytes(msg).unwrap_or_default()));
}

/// The same as `MXGetLastError`.
#[unsafe(no_mangle)]
pub extern "C" fn NNGetLastError() -> *const c_char {
    last_error()
}

/// Finds an operator by its name or an alias.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpHandle(op_name: *const c_char, op_out: *mut OpHandle) -> c_int {
    let out = Out::new(op_out);
    guard(|| out.set(registry::find(text(op_name)?)?))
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
    let out = DescriptionOut::new(real_name, description, num_doc_args, [arg_names, arg_type_infos, arg_descriptions]);
    Out::new(return_type).offer(null());
    guard(|| out.set(registry::describe(op)?))
}

/// Sets several attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolSetAttrs(
    symbol: SymbolHandle,
    num_param: nn_uint,
    keys: *mut *const c_char,
    values: *mut *const c_char,
) -> c_int {
    guard(|| {
        let symbol = self::symbol(symbol)?;
        attrs(keys, values, num_param)?.iter().try_for_each(|(key, value)| symbol.set_attr(key, value))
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
    let out = ListOut::new(out_size, out);
    guard(|| {
        let symbol = self::symbol(symbol)?;
        out.set_pairs(&if recursive_option == 0 { symbol.all_attrs()? } else { symbol.attrs() })
    })
}

/// Lists the names of all variables (option 0), of the arguments (1) or of the auxiliary states (2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputNames(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_str_array);
    guard(|| out.set_texts(&symbols::input_names(symbol, Listed(option))?))
}

/// As `NNSymbolListInputNames`, but gets symbols, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputVariables(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut nn_uint,
    out_sym_array: *mut *mut SymbolHandle,
) -> c_int {
    let out = ListOut::new(out_size, out_sym_array);
    guard(|| out.set(symbols::input_symbols(symbol, Listed(option))?))
}

/// The same as `MXSymbolFree`.
#[unsafe(no_mangle)]
pub extern "C" fn NNSymbolFree(symbol: SymbolHandle) -> c_int {
    guard(|| free::<SymbolCell>(symbol))
}

/// The same as `MXListAllOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListAllOpNames(out_size: *mut nn_uint, out_array: *mut *mut *const c_char) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(registry::names()))
}

/// The same as `MXSymbolListAtomicSymbolCreators`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListUniqueOps(out_size: *mut nn_uint, out_array: *mut *mut OpHandle) -> c_int {
    let out = ListOut::new(out_size, out_array);
    guard(|| out.set_forever(registry::handles()))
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
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::atomic(op, attrs(keys, vals, num_param)?)?))
}

/// The same as `MXSymbolCreateVariable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_symbol(Symbol::variable(text(name)?))))
}

/// The same as `MXSymbolCreateGroup`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateGroup(
    num_symbols: nn_uint,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::group(items(symbols, num_symbols)?)?))
}

/// The same as `MXSymbolCopy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), Symbol::deep_copy))
}

/// The same as `MXSymbolPrint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    let out = TextOut::new(out_str);
    guard(|| out.set(&self::symbol(symbol)?.describe()?))
}

/// The same as `MXSymbolGetAttr`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    let out = TextOut::new(out);
    let is_found = Out::new(success);
    guard(|| out.set_if_found(self::symbol(symbol)?.attr(text(key)?), is_found))
}

/// The same as `MXSymbolListOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListOutputNames(
    symbol: SymbolHandle,
    out_size: *mut nn_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_str_array);
    guard(|| out.set_texts(&self::symbol(symbol)?.output_names()))
}

/// The same as `MXSymbolGetNumOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut nn_uint) -> c_int {
    let out = Out::new(output_count);
    guard(|| out.set_len(self::symbol(symbol)?.output_count()))
}

/// The same as `MXSymbolGetInternals`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), Symbol::internals))
}

/// The same as `MXSymbolGetChildren`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), |symbol| Ok(symbol.children())))
}

/// The same as `MXSymbolGetOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetOutput(symbol: SymbolHandle, index: nn_uint, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), |symbol| symbol.output(index as usize)))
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
    guard(|| symbols::compose(sym, optional_text(name)?, &optional_texts(keys, num_args)?, items(args, num_args)?))
}
