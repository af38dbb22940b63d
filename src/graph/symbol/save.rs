//! Writes a symbol as JSON, laid out as MXNet lays it out, and as text for people.

use mxide_tensor::Result;

use super::{Symbol, Topology, VERSION};

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn inline(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}

/// An item on each line.
fn block(open: char, items: &[String], close: char) -> String {
    format!("{open}\n  {}\n{close}", items.join(", \n").replace('\n', "\n  "))
}

fn short_or_block(open: char, items: Vec<String>, close: char, most_inline: usize) -> String {
    if items.len() <= most_inline { format!("{open}{}{close}", items.join(", ")) } else { block(open, &items, close) }
}

/// For each node's inputs, how often an operator has written to that variable by then.
fn input_versions(topology: &Topology) -> Vec<Vec<usize>> {
    let mut writes = vec![0; topology.value_count()];
    let versions = topology.nodes.iter().map(|node| {
        for &input in node.op.iter().flat_map(|op| op.mutated()).filter_map(|&index| node.inputs.get(index)) {
            writes[input] += 1;
        }
        node.inputs.iter().map(|&input| writes[input]).collect()
    });
    versions.collect()
}

impl Symbol {
    pub fn to_json(&self, numpy: bool) -> Result<String> {
        let mut attrs = vec![format!("\"mxnet_version\": [\"int\", {VERSION}]")];
        if numpy {
            attrs.push("\"is_np_shape\": [\"int\", 1]".into());
        }
        self.to_json_with(attrs)
    }

    /// `attrs` are the graph's attributes, each as a JSON member.
    pub(super) fn to_json_with(&self, attrs: Vec<String>) -> Result<String> {
        let mut members = self.json_members()?;
        if !attrs.is_empty() {
            members.push(format!("\"attrs\": {}", short_or_block('{', attrs, '}', 1)));
        }
        Ok(block('{', &members, '}'))
    }

    fn json_members(&self) -> Result<Vec<String>> {
        let topology = Topology::new(self)?;
        let entry = |value: usize, version: usize| {
            format!("[{}, {}, {version}]", topology.producers[value], topology.origin(value).1)
        };
        let mut nodes = Vec::new();
        for (node, versions) in topology.nodes.iter().zip(input_versions(&topology)) {
            let op_name = node.op.as_ref().map_or("null", |op| op.name());
            let mut members = vec![format!("\"op\": {}", quoted(op_name)), format!("\"name\": {}", quoted(&node.name))];
            let attrs = node.source.data().attrs.clone();
            if !attrs.is_empty() {
                let attrs = attrs.iter().map(|(key, value)| format!("{}: {}", quoted(key), quoted(value))).collect();
                members.push(format!("\"attrs\": {}", short_or_block('{', attrs, '}', 1)));
            }
            let inputs = node.inputs.iter().zip(versions).map(|(&input, version)| entry(input, version)).collect();
            members.push(format!("\"inputs\": {}", short_or_block('[', inputs, ']', 10)));
            if !node.control_deps.is_empty() {
                members.push(format!("\"control_deps\": {}", inline(node.control_deps.iter().map(usize::to_string))));
            }
            if let Some(op) = node.op.as_ref().filter(|op| !op.subgraphs().is_empty()) {
                let subgraphs = op.subgraphs().iter().map(|subgraph| Ok(block('{', &subgraph.json_members()?, '}')));
                members.push(format!("\"subgraphs\": {}", block('[', &subgraphs.collect::<Result<Vec<_>>>()?, ']')));
            }
            nodes.push(block('{', &members, '}'));
        }
        let row_starts = topology.nodes.iter().map(|node| node.outputs.start).chain([topology.value_count()]);
        Ok(vec![
            format!("\"nodes\": {}", block('[', &nodes, ']')),
            format!("\"arg_nodes\": {}", inline(topology.variables.iter().map(|variable| variable.node.to_string()))),
            format!("\"node_row_ptr\": {}", inline(row_starts.map(|start| start.to_string()))),
            format!("\"heads\": {}", inline(topology.outputs.iter().map(|&output| entry(output, 0)))),
        ])
    }

    /// A listing of the nodes, for debugging.
    pub fn describe(&self) -> Result<String> {
        let topology = Topology::new(self)?;
        let entry = |value: usize| {
            let (node, index) = topology.origin(value);
            format!("{}({index})", node.name)
        };
        let mut lines = vec!["Symbol Outputs:".to_owned()];
        lines.extend(
            topology.outputs.iter().enumerate().map(|(at, &output)| format!("\toutput[{at}]={}", entry(output))),
        );
        for (node, versions) in topology.nodes.iter().zip(input_versions(&topology)) {
            let Some(op) = &node.op else {
                lines.push(format!("Variable:{}", node.name));
                continue;
            };
            lines.push(format!("{}\nOp:{}, Name={}\nInputs:", "-".repeat(20), op.name(), node.name));
            for (at, (&input, version)) in node.inputs.iter().zip(versions).enumerate() {
                let is_variable = topology.origin(input).0.op.is_none();
                let version = if is_variable { format!(" version={version}") } else { String::new() };
                lines.push(format!("\targ[{at}]={}{version}", entry(input)));
            }
            let attrs = &node.source.data().attrs;
            lines.extend((!attrs.is_empty()).then(|| "Attrs:".to_owned()));
            lines.extend(attrs.iter().map(|(key, value)| format!("\t{key}={value}")));
            lines.extend((!node.control_deps.is_empty()).then(|| "Control deps:".to_owned()));
            for (at, &dep) in node.control_deps.iter().enumerate() {
                lines.push(format!("\tcdep[{at}]={}", topology.nodes[dep].name));
            }
        }
        Ok(lines.join("\n") + "\n")
    }
}
