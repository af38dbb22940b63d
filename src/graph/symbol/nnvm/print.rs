//! The pass PrintGraphIR.

use mxide_tensor::{Result, bail};
use serde_json::Value as Json;

use super::{Attribute, NnvmGraph, check_length};
use crate::Topology;

const MOST_INPUTS_ON_A_LINE: usize = 3;

/// A list attribute's name, and its items as text.
type Column = (String, Vec<String>);

fn join(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

fn node_label(topology: &Topology, index: usize) -> String {
    let node = &topology.nodes[index];
    if node.op.is_none() { format!("%{}", node.name) } else { format!("%{index}") }
}

fn value_labels(topology: &Topology, values: &[usize]) -> Vec<String> {
    let label = |&value: &usize| {
        let ((node, output), label) = (topology.origin(value), node_label(topology, topology.producers[value]));
        if node.outputs.len() == 1 { label } else { format!("{label}.{output}") }
    };
    values.iter().map(label).collect()
}

fn node_line(topology: &Topology, index: usize, of_values: &[Column], of_nodes: &[Column]) -> String {
    let (node, mut line) = (&topology.nodes[index], node_label(topology, index));
    if let Some(op) = &node.op {
        let attrs = node.source.data().attrs.clone().into_iter().map(|(key, value)| format!("{key}='{value}'"));
        let arguments = join(value_labels(topology, &node.inputs).into_iter().chain(attrs), ", ");
        line += &format!(" = {}({arguments})", op.name());
    }
    if !node.control_deps.is_empty() {
        let deps = join(node.control_deps.iter().map(|&dep| node_label(topology, dep)), ", ");
        line += &format!(", control_deps=[{deps}]");
    }
    for (key, items) in of_values {
        line += &match &items[node.outputs.clone()] {
            [item] => format!(", {key}={item}"),
            items => format!(", {key}=[{}]", items.join(", ")),
        };
    }
    line.extend(of_nodes.iter().map(|(key, items)| format!(", {key}={}", items[index])));
    format!("  {line}\n")
}

impl NnvmGraph {
    /// Gives an empty graph whose attribute `graphir` lists this one, with the attributes that `join_entry_attrs` and
    /// `join_node_attrs` name beside each node.
    pub fn print_ir(mut self) -> Result<Self> {
        let topology = Topology::new(&self.symbol)?;
        let of_values = self.columns("join_entry_attrs", topology.value_count())?;
        let of_nodes = self.columns("join_node_attrs", topology.nodes.len())?;
        let separator = if topology.variables.len() > MOST_INPUTS_ON_A_LINE { ",\n      " } else { ", " };
        let inputs = join(topology.variables.iter().map(|variable| node_label(&topology, variable.node)), separator);
        let has_columns = !of_values.is_empty() || !of_nodes.is_empty();
        let variables = topology.variables.iter().map(|variable| variable.node).filter(|_| has_columns);
        let operators = (0..topology.nodes.len()).filter(|&index| topology.nodes[index].op.is_some());
        let body: String =
            variables.chain(operators).map(|index| node_line(&topology, index, &of_values, &of_nodes)).collect();
        let outputs = value_labels(&topology, &topology.outputs).join(", ");
        let mut text = format!("Graph({inputs}) {{\n{body}  ret {outputs}\n}}");
        if !self.attributes.is_empty() {
            text += &format!("\ngraph_attr_keys = [{}]\n", join(self.attributes.into_keys(), ", "));
        }
        let mut printed = Self::default();
        printed.set("graphir", text);
        Ok(printed)
    }

    fn columns(&mut self, list: &str, length: usize) -> Result<Vec<Column>> {
        let keys: Vec<String> = self.take(list)?.unwrap_or_default();
        let column = |key: String| {
            let Some(Json::Array(items)) = self.attributes.get(&key).and_then(Attribute::value) else {
                bail!("{list} names {key}, but the graph has no such list");
            };
            check_length(&key, items.len(), length)?;
            Ok((key, items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), String::from)).collect()))
        };
        keys.into_iter().map(column).collect()
    }
}
