use mxide_capi_core::graphs;

use crate::prelude::*;

/// Gets an attribute of a graph, whose handle this header calls a symbol's. `success` becomes 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetJSONAttr(
    handle: SymbolHandle,
    key: *const c_char,
    json_out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    let out = TextOut::new(json_out);
    let is_found = Out::new(success);
    guard(|| out.set_if_found(graphs::attribute(handle, text(key)?)?, is_found))
}
