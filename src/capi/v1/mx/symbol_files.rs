//! Saving, loading and printing symbols.

use mxide_capi_core::symbols;

use crate::prelude::*;

/// Loads a symbol from a JSON file of any MXNet version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromFile(fname: *const c_char, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::load(path(fname)?)?))
}

/// As `MXSymbolCreateFromFile`, from a file's text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromJSON(json: *const c_char, out: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(symbols::from_json(text(json)?)?))
}

/// Saves a symbol as a JSON file. A failure leaves the old file whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToFile(symbol: SymbolHandle, fname: *const c_char) -> c_int {
    guard(|| symbols::save(symbol, path(fname)?))
}

/// Gets a symbol as JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToJSON(symbol: SymbolHandle, out_json: *mut *const c_char) -> c_int {
    let out = TextOut::new(out_json);
    guard(|| out.set(&symbols::to_json(symbol)?))
}

/// Gets a listing of a symbol's nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    let out = TextOut::new(out_str);
    guard(|| out.set(&self::symbol(symbol)?.describe()?))
}
