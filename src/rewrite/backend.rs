//! Rewrites that are asked for by name: those built in, and those that libraries add.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mxide_graph::{Attrs, Symbol, Topology};
use mxide_runtime::Array;
use mxide_tensor::{DType, Result, Shape, UNKNOWN, bail, error, lock};
use rustc_hash::FxHashMap;

use crate::partition::{Label, Labels, partition};
use crate::{Draft, Node, mkldnn};

/// The attributes in which a library finds a node's output shapes and types.
const SHAPES_KEY: &str = "__ext_shape__";
const DTYPES_KEY: &str = "__ext_dtype__";

/// Arrays by the names of their variables.
#[derive(Default)]
pub struct Parameters {
    pub arguments: Vec<(String, Array)>,
    pub auxiliary: Vec<(String, Array)>,
}

/// What is known of the variables.
#[derive(Default)]
pub struct Hints {
    pub shapes: FxHashMap<String, Shape>,
    pub dtypes: FxHashMap<String, DType>,
}

#[derive(Default)]
pub struct Request {
    pub options: Attrs,
    pub given: Parameters,
    /// Without them, nothing is inferred.
    pub hints: Option<Hints>,
    pub numpy: bool,
    /// The operators to group, in place of those that were [chosen](choose_operators) for the back end.
    pub operators: Option<Vec<String>>,
    /// The arrays that the steps make for new variables.
    pub made: Parameters,
}

impl Request {
    /// Whether a subgraph has one input or output for all uses of a value.
    pub fn merges_uses(&self) -> bool {
        self.options.get("dedup_subgraph").is_some_and(|text| text == "True")
    }

    /// Writes what can be inferred into the nodes' attributes. Returns the texts for each node's outputs.
    pub fn annotate(&self, draft: &mut Draft) -> Result<Option<Vec<Vec<[String; 2]>>>> {
        let Some(hints) = &self.hints else { return Ok(None) };
        let topology = Topology::new(&draft.to_symbol()?)?;
        let shapes = topology.infer_shapes(|variable| hints.shapes.get(&*variable.name).cloned(), self.numpy)?;
        let dtypes = topology.infer_dtypes(|variable| hints.dtypes.get(&*variable.name).copied())?;
        let dim = |&dim: &usize| if dim == UNKNOWN { "-1".into() } else { dim.to_string() };
        let describe = |value: usize| {
            let dims = shapes[value]
                .as_ref()
                .map_or("None".into(), |shape| shape.iter().map(dim).collect::<Vec<_>>().join(","));
            [format!("[{dims}]"), dtypes[value].map_or(-1, DType::code).to_string()]
        };
        let texts: Vec<Vec<_>> =
            topology.nodes.iter().map(|node| node.outputs.clone().map(describe).collect()).collect();
        draft.nodes.iter_mut().zip(&texts).try_for_each(|(node, texts)| set_annotations(node, texts))?;
        Ok(Some(texts))
    }
}

/// Gives a node the shape and the type of each output, as [`Request::annotate`] spells them.
pub fn set_annotations(node: &mut Node, outputs: &[[String; 2]]) -> Result<()> {
    let list = |part: usize| format!("[{}]", outputs.iter().map(|texts| &*texts[part]).collect::<Vec<_>>().join(","));
    node.set_attrs(&[(SHAPES_KEY, &list(0)), (DTYPES_KEY, &list(1))])
}

/// It gets a sorted draft, and leaves one.
pub trait Step: Send + Sync {
    fn apply(&self, draft: &mut Draft, request: &mut Request) -> Result<()>;
}

pub type Steps = Vec<Arc<dyn Step>>;

static ADDED: Mutex<BTreeMap<String, Steps>> = Mutex::new(BTreeMap::new());
static CHOSEN: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());

const BUILT_IN: [&str; 4] = ["default", "default_v2", "MKLDNN", "MKLDNN_QUANTIZE"];

/// Adds a back end, or replaces the one of that name.
pub fn register(name: &str, steps: Steps) {
    lock(&ADDED).insert(name.into(), steps);
}

pub fn check_exists(name: &str) -> Result<()> {
    let added = lock(&ADDED);
    if !BUILT_IN.contains(&name) && !added.contains_key(name) {
        let known: Vec<_> = BUILT_IN.into_iter().chain(added.keys().map(String::as_str)).collect();
        bail!("there is no back end or pass {name:?}; there are {}", known.join(", "));
    }
    Ok(())
}

/// Sets or clears the operators that a back end such as `default` groups.
pub fn choose_operators(backend: &str, operators: Option<Vec<String>>) -> Result<()> {
    check_exists(backend)?;
    match operators {
        Some(operators) => lock(&CHOSEN).insert(backend.into(), operators),
        None => lock(&CHOSEN).remove(backend),
    };
    Ok(())
}

pub fn optimize(symbol: &Symbol, backend: &str, request: &mut Request) -> Result<Symbol> {
    check_exists(backend)?;
    let (mut draft, added) = (Draft::of(symbol)?, lock(&ADDED).get(backend).cloned());
    match (added, backend) {
        (Some(steps), _) => steps.iter().try_for_each(|step| step.apply(&mut draft, request)),
        (None, "MKLDNN") => mkldnn::fuse(&mut draft, false),
        (None, "MKLDNN_QUANTIZE") => mkldnn::fuse(&mut draft, true).and_then(|()| mkldnn::fuse_ranges(&mut draft)),
        (None, _) => group_chosen(&mut draft, backend, request),
    }
    .map_err(|error| error.within(format_args!("back end {backend}")))?;
    draft.to_symbol()
}

fn group_chosen(draft: &mut Draft, backend: &str, request: &Request) -> Result<()> {
    let operators = request.operators.clone().or_else(|| lock(&CHOSEN).get(backend).cloned());
    let operators = operators.ok_or_else(|| error!("MXSetSubgraphPropertyOpNamesV2 has not said what to group"))?;
    let label = |node: &Node| operators.iter().any(|name| name == node.op_name()).then_some(Label::Any);
    let mut labels = Labels(draft.nodes.iter().map(label).collect());
    partition(draft, &mut labels, request.merges_uses(), |_, number, body| {
        Node::new("_CachedOp", format!("_CachedOp{number}"), Attrs::new(), vec![body.draft.to_symbol()?], body.sources)
            .map(Some)
    })
}
