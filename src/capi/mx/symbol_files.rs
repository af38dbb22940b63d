//! Saving, loading and printing symbols.

use mxide_graph::Symbol;
use mxide_runtime::files;

use crate::boundary::prelude::*;

/// Loads a symbol from a JSON file of any MXNet version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromFile(fname: *const c_char, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    let (path, out) = unsafe { (path(fname), Out::new(out)) };
    guard(|| {
        let path = path?;
        let symbol = Symbol::from_json(&files::read(path)?, Mode::current().numpy);
        out.set(register_symbol(symbol.map_err(|error| error.within(path.display()))?))
    })
}

/// As `MXSymbolCreateFromFile`, from a file's text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromJSON(json: *const c_char, out: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    let (json, out) = unsafe { (text(json), Out::new(out)) };
    guard(|| out.set(register_symbol(Symbol::from_json(json?.as_bytes(), Mode::current().numpy)?)))
}

/// Saves a symbol as a JSON file. A failure leaves the old file whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToFile(symbol: SymbolHandle, fname: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let path = unsafe { path(fname) };
    guard(|| {
        let json = self::symbol(symbol)?.to_json(Mode::current().numpy)?;
        files::save(path?, |file| Ok(file.write_all(json.as_bytes())?))
    })
}

/// Gets a symbol as JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToJSON(symbol: SymbolHandle, out_json: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_json) };
    guard(|| out.set(keep_text(&self::symbol(symbol)?.to_json(Mode::current().numpy)?)))
}

/// Gets a listing of a symbol's nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_str) };
    guard(|| out.set(keep_text(&self::symbol(symbol)?.describe()?)))
}
