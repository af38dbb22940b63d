//! The names and attributes of symbols.

use crate::boundary::prelude::*;

/// Gets a symbol's name. `*success` is 0 for a group, which has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetName(symbol: SymbolHandle, out: *mut *const c_char, success: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSymbolGetAttr(symbol, c"name".as_ptr(), out, success) }
}

/// Gets an attribute. `*success` is 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (key, out, success) = unsafe { (text(key), Out::new(out), Out::new(success)) };
    guard(|| {
        let value = self::symbol(symbol)?.attr(key?);
        out.set(value.as_deref().map(keep_text).unwrap_or_default())?;
        success.set(value.is_some().into())
    })
}

/// Sets an attribute, for every symbol that shares the node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSetAttr(symbol: SymbolHandle, key: *const c_char, value: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let (key, value) = unsafe { (text(key), text(value)) };
    guard(|| self::symbol(symbol)?.set_attr(key?, value?))
}

fn set_pairs(out: ListOut<u32, *const c_char>, pairs: Vec<(String, String)>) -> Result<()> {
    out.set_groups(keep_texts(pairs.into_iter().flat_map(|(key, value)| [key, value])), 2)
}

/// Lists the attributes of all nodes, as `*out_size` pairs of `node$key` and value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttr(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out) };
    guard(|| set_pairs(out, self::symbol(symbol)?.all_attrs()?))
}

/// Lists the attributes of the symbol's own node, as `*out_size` pairs of key and value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttrShallow(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out) };
    guard(|| set_pairs(out, self::symbol(symbol)?.attrs()))
}
