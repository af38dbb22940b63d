//! Graphs, their attributes and the passes over them.

use std::sync::Mutex;

use mxide_graph::NnvmGraph;
use mxide_tensor::lock;

use super::{GraphHandle, nn_uint};
use crate::boundary::prelude::*;

type GraphCell = Mutex<NnvmGraph>;

impl Handle for GraphCell {
    const KIND: &str = "Graph";
}

type Pass = fn(NnvmGraph) -> Result<NnvmGraph>;

const PASSES: &[(&str, Pass)] = &[
    ("Gradient", |graph| graph.gradient(mxide_ops::gradient_symbol)),
    ("InferShape", NnvmGraph::infer_shape),
    ("InferType", NnvmGraph::infer_type),
    ("LoadJSON", NnvmGraph::load_json),
    ("LoadLegacyJSON", NnvmGraph::load_legacy_json),
    ("OrderMutation", NnvmGraph::order_mutation),
    ("PlaceDevice", NnvmGraph::place_device),
    ("PlanMemory", |graph| graph.plan_memory(mxide_runtime::plan_storage)),
    ("PrintGraphIR", NnvmGraph::print_ir),
    ("SaveJSON", NnvmGraph::save_json),
];

fn apply_pass(graph: NnvmGraph, name: &str) -> Result<NnvmGraph> {
    let Some((_, pass)) = PASSES.iter().find(|pass| pass.0 == name) else {
        let known = PASSES.iter().map(|pass| pass.0).collect::<Vec<_>>().join(", ");
        bail!(NotImplemented: "there is no pass {name}; there are {known}");
    };
    pass(graph).map_err(|error| error.within(format_args!("pass {name}")))
}

fn with_graph<T>(handle: GraphHandle, work: impl FnOnce(&mut NnvmGraph) -> T) -> Result<T> {
    Ok(work(&mut lock(&*lookup::<GraphCell>(handle)?)))
}

/// Makes the node of `handle` come after the nodes of `src_dep`, which become part of its graph.
#[unsafe(no_mangle)]
pub extern "C" fn NNAddControlDeps(handle: SymbolHandle, src_dep: SymbolHandle) -> c_int {
    guard(|| symbol(handle)?.add_control_deps(&symbol(src_dep)?))
}

/// Creates a graph that shares a symbol's nodes, and has no attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphCreate(symbol: SymbolHandle, graph: *mut GraphHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(graph) };
    guard(|| out.set(register(GraphCell::new(NnvmGraph::new(self::symbol(symbol)?)))))
}

/// Frees a graph.
#[unsafe(no_mangle)]
pub extern "C" fn NNGraphFree(handle: GraphHandle) -> c_int {
    guard(|| free::<GraphCell>(handle))
}

/// Gets a graph's outputs as a symbol, which the caller frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetSymbol(graph: GraphHandle, symbol: *mut SymbolHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(symbol) };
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
    // SAFETY: the header's contract.
    let (key, json) = unsafe { (text(key), text(json_value)) };
    guard(|| with_graph(handle, |graph| graph.set_json(key?, json?))?)
}

/// Gets an attribute in the form that `NNGraphSetJSONAttr` takes. `success` becomes 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (key, out, success) = unsafe { (text(key), Out::new(json_out), Out::new(success)) };
    guard(|| {
        let json = with_graph(handle, |graph| graph.json(key?))??;
        json.as_ref().map_or(Ok(()), |json| out.set(keep_text(json)))?;
        success.set(json.is_some().into())
    })
}

/// Sets an attribute to a symbol's outputs, as the pass `Gradient` needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetNodeEntryListAttr_(
    handle: GraphHandle,
    key: *const c_char,
    list: SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let key = unsafe { text(key) };
    guard(|| {
        let (key, list) = (key?, symbol(list)?);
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
    // SAFETY: the header's contract.
    let (names, out) = unsafe { (texts(pass_names, num_pass), Out::new(dst)) };
    guard(|| {
        let graph = names?.into_iter().try_fold(with_graph(src, |graph| graph.clone())?, apply_pass)?;
        out.set(register(GraphCell::new(graph)))
    })
}
