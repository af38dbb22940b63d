//! Building symbols, and looking at their structure.

use mxide_capi_core::symbols::{self, Listed, derive};

use crate::prelude::*;

/// Makes a symbol of one operator, which `MXSymbolCompose` then gives its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateAtomicSymbol(
    creator: AtomicSymbolCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::atomic(creator, attrs(keys, vals, num_param)?)?))
}

/// Makes a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register_symbol(Symbol::variable(text(name)?))))
}

/// Makes a symbol with the outputs of several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateGroup(
    num_symbols: u32,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::group(items(symbols, num_symbols)?)?))
}

/// Gives an atomic symbol its inputs, or replaces variables of any other. They go by position if `keys` is null. An
/// operator's missing inputs become variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: u32,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    guard(|| symbols::compose(sym, optional_text(name)?, &optional_texts(keys, num_args)?, items(args, num_args)?))
}

/// Frees a symbol. Symbols that were composed with it keep its nodes.
#[unsafe(no_mangle)]
pub extern "C" fn MXSymbolFree(symbol: SymbolHandle) -> c_int {
    guard(|| free::<SymbolCell>(symbol))
}

/// Copies a symbol and all its nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), Symbol::deep_copy))
}

/// Makes another handle for the same nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopySymbol(src: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(src, HandleOut::new(out), |symbol| Ok(symbol.clone())))
}

/// Copies a symbol without its `amp_cast` and `amp_multicast` nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolRemoveAmpCast(sym_handle: SymbolHandle, ret_sym_handle: *mut SymbolHandle) -> c_int {
    guard(|| derive(sym_handle, HandleOut::new(ret_sym_handle), symbols::without_amp_casts))
}

/// Gets a symbol with every output of every node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), Symbol::internals))
}

/// Gets a symbol with the inputs of the nodes that give the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), |symbol| Ok(symbol.children())))
}

/// Gets one output as a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetOutput(symbol: SymbolHandle, index: u32, out: *mut SymbolHandle) -> c_int {
    guard(|| derive(symbol, HandleOut::new(out), |symbol| symbol.output(index as usize)))
}

/// Gets the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut u32) -> c_int {
    let out = Out::new(output_count);
    guard(|| out.set_len(self::symbol(symbol)?.output_count()))
}

/// Lists the outputs' names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListOutputs(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_str_array);
    guard(|| out.set_texts(&self::symbol(symbol)?.output_names()))
}

/// Lists the names of the variables that operators only read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListArguments(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_str_array);
    guard(|| out.set_texts(&symbols::input_names(symbol, Listed::ARGUMENTS)?))
}

/// Lists the names of the variables that operators update, such as running means.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAuxiliaryStates(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out_str_array);
    guard(|| out.set_texts(&symbols::input_names(symbol, Listed::AUXILIARY)?))
}

/// Gets each variable as a symbol, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInputSymbols(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    let out = ListOut::new(input_size, inputs);
    guard(|| out.set(symbols::input_symbols(sym, Listed::ALL)?))
}

/// Makes an atomic symbol of the operator that gives a symbol's outputs, with the same attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenAtomicSymbolFromSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard(|| derive(sym_handle, HandleOut::new(ret_sym_handle), Symbol::to_atomic))
}

/// Replaces with variables the values that the body of a loop or a branch takes from outside, and gets those values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCutSubgraph(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    let out = ListOut::new(input_size, inputs);
    guard(|| out.set(symbol(sym)?.cut_subgraph()?.into_iter().map(register_symbol)))
}

/// Makes a symbol with the same inputs, and an output for each named argument: the gradient of the sum of all outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGrad(
    sym: SymbolHandle,
    num_wrt: u32,
    wrt: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard(|| derive(sym, HandleOut::new(out), |symbol| symbol.gradient("gradient", &texts(wrt, num_wrt)?)))
}
