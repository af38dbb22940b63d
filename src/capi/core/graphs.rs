//! NNVM's graphs, and the passes over them.

use std::sync::Mutex;

use mxide_graph::NnvmGraph;
use mxide_tensor::lock;

use crate::boundary::prelude::*;

pub type GraphCell = Mutex<NnvmGraph>;

impl Handle for GraphCell {
    const KIND: &str = "Graph";
}

type Pass = fn(NnvmGraph) -> Result<NnvmGraph>;

const PASSES: &[(&str, Pass)] = &[
    ("Gradient", NnvmGraph::gradient),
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

pub fn with_graph<T>(handle: *mut c_void, work: impl FnOnce(&mut NnvmGraph) -> T) -> Result<T> {
    Ok(work(&mut lock(&*lookup::<GraphCell>(handle)?)))
}

pub fn create(symbol: Symbol) -> *mut c_void {
    register(GraphCell::new(NnvmGraph::new(symbol)))
}

/// As JSON, if the graph has it.
pub fn attribute(handle: *mut c_void, key: &str) -> Result<Option<String>> {
    with_graph(handle, |graph| graph.json(key))?
}

/// Makes a new graph, and leaves the source as it is.
pub fn apply_passes(source: *mut c_void, names: Vec<&str>) -> Result<*mut c_void> {
    let graph = names.into_iter().try_fold(with_graph(source, |graph| graph.clone())?, apply_pass)?;
    Ok(register(GraphCell::new(graph)))
}
