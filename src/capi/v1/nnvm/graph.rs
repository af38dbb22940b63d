//! Graphs, their attributes and the passes over them.

use mxide_capi_core::graphs::{self, GraphCell, with_graph};

use super::{GraphHandle, nn_uint};
use crate::prelude::*;

/// Makes the node of `handle` come after the nodes of `src_dep`, which become part of its graph.
#[unsafe(no_mangle)]
pub extern "C" fn NNAddControlDeps(handle: SymbolHandle, src_dep: SymbolHandle) -> c_int {
    guard(|| symbol(handle)?.add_control_deps(&symbol(src_dep)?))
}

/// Creates a graph that shares a symbol's nodes, and has no attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphCreate(symbol: SymbolHandle, graph: *mut GraphHandle) -> c_int {
    let out = HandleOut::new(graph);
    guard(|| out.set(graphs::create(self::symbol(symbol)?)))
}

/// Frees a graph.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphFree(handle: GraphHandle) -> c_int {
    guard(|| free::<GraphCell>(handle))
}

/// Gets a graph's outputs as a symbol, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetSymbol(graph: GraphHandle, symbol: *mut SymbolHandle) -> c_int {
    let out = HandleOut::new(symbol);
    guard(|| out.set(register_symbol(with_graph(graph, |graph| graph.symbol.clone())?)))
}

/// Sets an attribute from JSON such as `["list_int", [1, 2]]`. The other types are `int`, `size_t`, `str`, `list_str`,
/// `list_shape` and `dict_str_int`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_value: *const c_char,
) -> c_int {
    guard(|| with_graph(handle, |graph| graph.set_json(text(key)?, text(json_value)?))?)
}

/// Sets an attribute to a symbol's outputs, as the pass `Gradient` needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetNodeEntryListAttr_(
    handle: GraphHandle,
    key: *const c_char,
    list: SymbolHandle,
) -> c_int {
    guard(|| {
        let key = text(key)?;
        let list = symbol(list)?;
        with_graph(handle, |graph| graph.set_entries(key, list))
    })
}

/// Runs the named passes in turn, and gets a new graph. `src` is left as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphApplyPasses(
    src: GraphHandle,
    num_pass: nn_uint,
    pass_names: *mut *const c_char,
    dst: *mut GraphHandle,
) -> c_int {
    let out = HandleOut::new(dst);
    guard(|| out.set(graphs::apply_passes(src, texts(pass_names, num_pass)?)?))
}
