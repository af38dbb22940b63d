//! The names and attributes of symbols.

use crate::prelude::*;

/// Gets a symbol's name. `*success` is 0 for a group, which has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetName(symbol: SymbolHandle, out: *mut *const c_char, success: *mut c_int) -> c_int {
    let out = TextOut::new(out);
    let is_found = Out::new(success);
    guard(|| out.set_if_found(self::symbol(symbol)?.attr("name"), is_found))
}

/// Gets an attribute. `*success` is 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    let out = TextOut::new(out);
    let is_found = Out::new(success);
    guard(|| out.set_if_found(self::symbol(symbol)?.attr(text(key)?), is_found))
}

/// Sets an attribute, for every symbol that shares the node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSetAttr(symbol: SymbolHandle, key: *const c_char, value: *const c_char) -> c_int {
    guard(|| self::symbol(symbol)?.set_attr(text(key)?, text(value)?))
}

/// Lists the attributes of all nodes, as `*out_size` pairs of `node$key` and value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttr(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out);
    guard(|| out.set_pairs(&self::symbol(symbol)?.all_attrs()?))
}

/// Lists the attributes of the symbol's own node, as `*out_size` pairs of key and value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttrShallow(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    let out = ListOut::new(out_size, out);
    guard(|| out.set_pairs(&self::symbol(symbol)?.attrs()))
}
