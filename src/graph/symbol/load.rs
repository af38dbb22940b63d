//! Reads symbol JSON of every MXNet version.

use std::sync::Arc;

use mxide_tensor::{Result, ensure, error};
use serde_json::Value as Json;

use super::attrs::RESERVED;
use super::compose::set_initializers;
use super::topology::check_size;
use super::{Entry, NodeData, Symbol, VERSION, version_2};
use crate::file_kind::FileKind;
use crate::params::{MaybeDims, Param, plain_attrs, plain_text};
use crate::{Attrs, Op, Registry};

/// Files from before NNVM carry no version.
const UNVERSIONED: i64 = 800;
/// From here on, files list auxiliary states among the inputs.
const LISTS_AUXILIARY: i64 = 900;
/// The most that an earlier file leaves out for one node.
const MOST_AUXILIARY: usize = 64;
/// From here on, variables carry their operators' initializers.
const HAS_INITIALIZERS: i64 = 904;
/// Before this, `axis=-1` made argmax and argmin flatten their input.
const HAS_NEGATIVE_AXES: i64 = 905;

impl Symbol {
    /// Under `numpy` semantics, a file that was written without them has its unknown dimensions respelled.
    pub fn from_json(text: &[u8], numpy: bool) -> Result<Self> {
        let read = || {
            let mut json = first_value(text)?;
            if numpy && json["attrs"]["is_np_shape"].is_null() {
                respell_unknown_dims(&mut json);
            }
            let version = version_of(&json);
            let graph = read_graph(&json, version);
            if version >= version_2::FIRST_VERSION {
                graph.map_err(|error| error.within("from MXNet 2"))
            } else {
                graph
            }
        };
        read().map_err(|error| {
            let expects = |kind| matches!(kind, FileKind::Json | FileKind::Text);
            FileKind::explain(error.within("invalid symbol JSON"), text, expects)
        })
    }
}

/// As in MXNet, what follows the value is not looked at.
fn first_value(bytes: &[u8]) -> Result<Json> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let first = serde_json::Deserializer::from_str(&text).into_iter().next();
    first.ok_or_else(|| error!("there is no value"))?.map_err(|error| error!("{error}"))
}

/// Classic files write an unknown dimension as 0, which NumPy's semantics read as empty.
fn respell_unknown_dims(graph: &mut Json) {
    for node in graph.get_mut("nodes").and_then(Json::as_array_mut).into_iter().flatten() {
        for place in ["/attr/__shape__", "/attrs/__shape__"] {
            if let Some(Json::String(text)) = node.pointer_mut(place)
                && let Ok(MaybeDims(Some(dims))) = MaybeDims::parse(&plain_text(text))
                && dims.0.contains(&0)
            {
                *text = format!("{:?}", dims.0.iter().map(|&dim| if dim == 0 { -1 } else { dim }).collect::<Vec<_>>());
            }
        }
    }
}

pub(super) fn version_of(json: &Json) -> i64 {
    json["attrs"]["mxnet_version"][1].as_i64().unwrap_or(UNVERSIONED)
}

fn array<'a>(object: &'a Json, key: &str) -> Result<&'a [Json]> {
    object[key].as_array().map(Vec::as_slice).ok_or_else(|| error!("the list {key:?} is missing"))
}

fn string<'a>(object: &'a Json, key: &str) -> Result<&'a str> {
    object[key].as_str().ok_or_else(|| error!("the string {key:?} is missing"))
}

pub(super) fn read_graph(json: &Json, version: i64) -> Result<Symbol> {
    read_counted(json, version, &mut 0)
}

/// `values` counts those of all subgraphs too, since a few bytes can claim a million.
fn read_counted(json: &Json, version: i64, values: &mut usize) -> Result<Symbol> {
    let mut nodes = Vec::new();
    for (index, node) in array(json, "nodes")?.iter().enumerate() {
        let place = || format!("node {index} ({})", node["name"].as_str().unwrap_or("unnamed"));
        nodes.push(read_node(node, &nodes, version, values).map_err(|error| error.within(place()))?);
        *values += nodes[index].output_count();
        check_size(*values)?;
    }
    Ok(Symbol { outputs: read_entries(array(json, "heads")?, &nodes)? })
}

fn read_entries(entries: &[Json], earlier: &[Symbol]) -> Result<Vec<Entry>> {
    let read =
        |entry: &Json| earlier.get(entry[0].as_u64()? as usize)?.outputs.get(entry[1].as_u64()? as usize).cloned();
    entries.iter().map(|entry| read(entry).ok_or_else(|| error!("{entry} is no output of an earlier node"))).collect()
}

/// MXNet can write a node as its own dependency, which says nothing.
fn read_control_deps(node: &Json, earlier: &[Symbol]) -> Result<Vec<Entry>> {
    let deps = node["control_deps"].as_array().into_iter().flatten().filter(|&dep| *dep != earlier.len());
    let read = |dep: &Json| earlier.get(dep.as_u64()? as usize)?.outputs.first().cloned();
    deps.map(|dep| read(dep).ok_or_else(|| error!("the control dependency {dep} is no earlier node"))).collect()
}

/// The node as a symbol of all its outputs.
fn read_node(json: &Json, earlier: &[Symbol], version: i64, values: &mut usize) -> Result<Symbol> {
    let mut attrs = Attrs::new();
    for (key, value) in ["param", "attr", "attrs"].iter().filter_map(|&key| json[key].as_object()).flatten() {
        attrs.insert(key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from));
    }
    // Old files spell reserved attributes plainly, and may address an input with `weight_lr_mult`.
    let is_reserved = |key: &str| version < VERSION.into() && RESERVED.iter().any(|reserved| key.ends_with(reserved));
    let (reserved, mut attrs): (Attrs, Attrs) = plain_attrs(attrs).into_iter().partition(|(key, _)| is_reserved(key));
    let mut for_inputs = Attrs::new();
    for (key, value) in reserved {
        if RESERVED.contains(&key.as_str()) {
            attrs.insert(format!("__{key}__"), value)
        } else {
            for_inputs.insert(key, value)
        };
    }
    let name: Arc<str> = string(json, "name")?.into();
    let op_name = string(json, "op")?;
    if op_name == "null" {
        attrs.append(&mut for_inputs);
        return Ok(Symbol::of_node(NodeData { name, attrs, ..NodeData::default() }, 1));
    }
    if version < HAS_NEGATIVE_AXES && matches!(op_name, "argmax" | "argmin") {
        attrs.retain(|key, value| (key.as_str(), value.as_str()) != ("axis", "-1"));
    }
    let inputs = read_entries(array(json, "inputs")?, earlier)?;
    let mut op_name = op_name.to_owned();
    if version >= version_2::FIRST_VERSION {
        op_name = version_2::respell(&op_name, &mut attrs);
        if let Some(expanded) = version_2::expand(&name, &op_name, &attrs, &inputs)? {
            return Ok(expanded);
        }
    }
    let op_name = op_name.as_str();
    let subgraphs = json["subgraphs"].as_array().into_iter().flatten().map(|json| read_counted(json, version, values));
    let op = Op::with_subgraphs(Registry::global().find(op_name)?, attrs.clone(), subgraphs.collect::<Result<_>>()?)?;
    let may_be_short =
        version < LISTS_AUXILIARY && (inputs.len()..=inputs.len() + MOST_AUXILIARY).contains(&op.input_count());
    ensure!(
        inputs.len() == op.input_count() || may_be_short || inputs.is_empty(),
        "operator {op_name} takes the inputs {}, but has {}",
        op.input_names(),
        inputs.len()
    );
    let control_deps = read_control_deps(json, earlier)?;
    let mut data = NodeData { name, attrs, op: Some(op.clone()), inputs: Vec::new(), control_deps };
    if !inputs.is_empty() {
        data.connect(&op, inputs.into_iter().map(Some).collect());
    }
    for (name, input) in op.input_names().iter().zip(&data.inputs).filter(|_| !for_inputs.is_empty()) {
        let mut input = input.node.data();
        for reserved in RESERVED {
            if let Some(value) = for_inputs.get(&format!("{name}_{reserved}")).filter(|_| input.op.is_none()) {
                input.attrs.insert(format!("__{reserved}__"), value.clone());
            }
        }
    }
    if version < HAS_INITIALIZERS {
        set_initializers(&op, &data.inputs);
    }
    Ok(Symbol::of_node(data, op.output_count()))
}
