//! Building symbols, and looking at their structure.

use mxide_graph::{InputKind, Symbol, Topology};
use mxide_tensor::lock;

use crate::boundary::prelude::*;
use crate::registry::def_of;

/// Makes a symbol of one operator, which `MXSymbolCompose` then gives its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateAtomicSymbol(
    creator: AtomicSymbolCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (attrs, out) = unsafe { (attrs(keys, vals, num_param), Out::new(out)) };
    guard(|| out.set(register_symbol(Symbol::atomic(def_of(creator)?, attrs?)?)))
}

/// Makes a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateVariable(name: *const c_char, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    let (name, out) = unsafe { (text(name), Out::new(out)) };
    guard(|| out.set(register_symbol(Symbol::variable(name?))))
}

fn symbols(handles: &[SymbolHandle]) -> Result<Vec<Symbol>> {
    handles.iter().map(|&handle| symbol(handle)).collect()
}

/// Makes a symbol with the outputs of several.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateGroup(
    num_symbols: u32,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (handles, out) = unsafe { (items(symbols, num_symbols), Out::new(out)) };
    guard(|| out.set(register_symbol(Symbol::group(&self::symbols(handles?)?))))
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
    // SAFETY: the header's contract.
    let (name, keys, handles) =
        unsafe { (optional_text(name), texts(keys, if keys.is_null() { 0 } else { num_args }), items(args, num_args)) };
    guard(|| {
        let (name, keys, arguments) = (name?.unwrap_or_default(), keys?, symbols(handles?)?);
        let mut composed = symbol(sym)?;
        if keys.is_empty() {
            composed.compose(name, &arguments, &[])?;
        } else {
            composed.compose(name, &[], &keys.into_iter().zip(arguments).collect::<Vec<_>>())?;
        }
        *lock(&*lookup::<SymbolCell>(sym)?) = composed;
        Ok(())
    })
}

/// Frees a symbol. Symbols that were composed with it keep its nodes.
#[unsafe(no_mangle)]
pub extern "C" fn MXSymbolFree(symbol: SymbolHandle) -> c_int {
    guard(|| free::<SymbolCell>(symbol))
}

/// # Safety
/// `out` is null or writable.
pub(crate) unsafe fn derive(
    handle: SymbolHandle,
    out: *mut SymbolHandle,
    make: impl FnOnce(Symbol) -> Result<Symbol>,
) -> c_int {
    // SAFETY: the caller's.
    let out = unsafe { Out::new(out) };
    guard(|| out.set(register_symbol(make(symbol(handle)?)?)))
}

/// Copies a symbol and all its nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(symbol, out, |symbol| symbol.deep_copy()) }
}

/// Makes another handle for the same nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopySymbol(src: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(src, out, Ok) }
}

/// Copies a symbol without its `amp_cast` and `amp_multicast` nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolRemoveAmpCast(sym_handle: SymbolHandle, ret_sym_handle: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        derive(sym_handle, ret_sym_handle, |symbol| {
            symbol.copy_without(|op| matches!(op.name(), "amp_cast" | "amp_multicast"))
        })
    }
}

/// Gets a symbol with every output of every node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInternals(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(symbol, out, |symbol| symbol.internals()) }
}

/// Gets a symbol with the inputs of the nodes that give the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetChildren(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(symbol, out, |symbol| Ok(symbol.children())) }
}

/// Gets one output as a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetOutput(symbol: SymbolHandle, index: u32, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(symbol, out, |symbol| symbol.output(index as usize)) }
}

/// Gets the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetNumOutputs(symbol: SymbolHandle, output_count: *mut u32) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(output_count) };
    guard(|| out.set_len(self::symbol(symbol)?.output_count()))
}

/// Lists the outputs' names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListOutputs(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_str_array) };
    guard(|| out.set(keep_texts(self::symbol(symbol)?.output_names())))
}

/// The names of the variables of one kind, or of all.
pub(crate) fn input_names(handle: SymbolHandle, kind: Option<InputKind>) -> Result<Vec<*const c_char>> {
    let variables = Topology::new(&symbol(handle)?)?.variables.into_iter();
    Ok(keep_texts(
        variables.filter(|variable| kind.is_none_or(|kind| kind == variable.kind)).map(|variable| variable.name),
    ))
}

/// The variables of one kind, or all, as new handles.
pub(crate) fn input_symbols(handle: SymbolHandle, kind: Option<InputKind>) -> Result<Vec<SymbolHandle>> {
    let topology = Topology::new(&symbol(handle)?)?;
    let variables = topology.variables.iter().filter(|variable| kind.is_none_or(|kind| kind == variable.kind));
    Ok(variables.map(|variable| register_symbol(topology.symbol_of(variable))).collect())
}

/// Lists the names of the variables that operators only read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListArguments(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_str_array) };
    guard(|| out.set(input_names(symbol, Some(InputKind::Argument))?))
}

/// Lists the names of the variables that operators update, such as running means.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAuxiliaryStates(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_str_array) };
    guard(|| out.set(input_names(symbol, Some(InputKind::Auxiliary))?))
}

/// Gets each variable as a symbol, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInputSymbols(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(input_size, inputs) };
    guard(|| out.set(input_symbols(sym, None)?))
}

/// Makes an atomic symbol of the operator that gives a symbol's outputs, with the same attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenAtomicSymbolFromSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { derive(sym_handle, ret_sym_handle, |symbol| symbol.to_atomic()) }
}

/// Replaces with variables the values that the body of a loop or a branch takes from outside, and gets those values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCutSubgraph(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(input_size, inputs) };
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
    // SAFETY: the header's contract.
    unsafe { derive(sym, out, |symbol| mxide_ops::gradient_symbol(&symbol, &texts(wrt, num_wrt)?)) }
}
