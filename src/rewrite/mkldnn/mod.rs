//! The back ends MKLDNN and MKLDNN_QUANTIZE, which write the nodes that the original's oneDNN passes write.
//!
//! Plans fuse float layers by themselves. These nodes matter to quantization, which treats each as one layer.

mod ranges;

use mxide_graph::Attrs;
use mxide_graph::fusion::Link;
use mxide_graph::params::Dims;
use mxide_tensor::Result;
pub use ranges::fuse_ranges;

use crate::partition::Body;
use crate::{Draft, Node, Port};

pub fn fuse(draft: &mut Draft, is_for_bytes: bool) -> Result<()> {
    remove_identities(draft);
    let (readers, mut is_taken) = (draft.readers(), vec![false; draft.nodes.len()]);
    let (mut counts, mut fused) = ([0; 3], Vec::new());
    for start in 0..draft.nodes.len() {
        let Some(mut chain) = Chain::starting_at(&draft.nodes[start], start) else { continue };
        // A value that something else reads too must still be computed.
        while let [Some(reader)] = readers[chain.end().node][..]
            && !is_taken[reader]
            && chain.take_in(&mut draft.nodes[reader], reader, is_for_bytes)
        {
            is_taken[reader] = true;
        }
        let number = &mut counts[chain.family as usize];
        let name = format!("{}{}_{number}", &chain.op_name[1..], chain.suffix);
        *number += 1;
        let body = Body::cut(draft, &chain.members, &[chain.end()], false);
        let node = Node::new(chain.op_name, name, chain.attrs.clone(), vec![body.draft.to_symbol()?], body.sources)?;
        fused.push((chain.end().node, node));
    }
    fused.into_iter().for_each(|(end, node)| draft.nodes[end] = node);
    draft.sort();
    Ok(())
}

/// Drops the copies, and the dropouts that only act in training, that follow an operator.
fn remove_identities(draft: &mut Draft) {
    let mut sources: Vec<Option<Port>> = Vec::with_capacity(draft.nodes.len());
    for node in &draft.nodes {
        let is_identity =
            node.op_name() == "_copy" || (node.op_name() == "Dropout" && node.attr("mode") != Some("always"));
        let input = node.inputs.first().filter(|input| is_identity && draft.nodes[input.node].op.is_some());
        sources.push(input.map(|&input| sources[input.node].filter(|_| input.index == 0).unwrap_or(input)));
    }
    draft.redirect(|port| sources[port.node].filter(|_| port.index == 0).unwrap_or(port));
    draft.sort();
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Convolution,
    Dense,
    Attention,
}

struct Chain {
    family: Family,
    op_name: &'static str,
    members: Vec<usize>,
    last: Link,
    attrs: Attrs,
    suffix: String,
}

impl Chain {
    fn starting_at(node: &Node, index: usize) -> Option<Self> {
        let is_usual = || {
            node.param::<Dims>("kernel").is_some_and(|kernel| kernel.len() > 1)
                && node.attr("layout").is_none_or(|layout| !layout.ends_with('C'))
        };
        let (family, op_name) = match node.op_name() {
            "Convolution" if is_usual() => (Family::Convolution, "_sg_mkldnn_conv"),
            "FullyConnected" => (Family::Dense, "_sg_mkldnn_fully_connected"),
            "_contrib_interleaved_matmul_selfatt_qk" => (Family::Attention, "_sg_mkldnn_selfatt_qk"),
            "_contrib_interleaved_matmul_selfatt_valatt" => (Family::Attention, "_sg_mkldnn_selfatt_valatt"),
            _ => return None,
        };
        let mut attrs = Attrs::new();
        if family == Family::Attention {
            let pairs = [("heads", node.attr("heads")?), ("quantized", "False"), ("enable_float_output", "False")];
            attrs.extend(pairs.map(|(key, value)| (key.into(), value.into())));
        }
        Some(Self { family, op_name, members: vec![index], last: Link::Product, attrs, suffix: String::new() })
    }

    fn end(&self) -> Port {
        Port { node: self.members[self.members.len() - 1], index: 0 }
    }

    /// Returns whether the only reader of the chain's end has become part of it.
    fn take_in(&mut self, reader: &mut Node, index: usize, is_for_bytes: bool) -> bool {
        let is_plain_norm = reader.param("axis").unwrap_or(1) == 1 && reader.param("output_mean_var") != Some(true);
        let Some(link) = Link::of_operator(reader.op_name(), reader.inputs.len()) else { return false };
        let (key, suffix) = match (self.family, link) {
            (Family::Convolution, Link::Norm) if is_plain_norm => ("with_bn", "_bn"),
            (Family::Convolution, Link::Sum) => ("with_sum", "_add"),
            _ if !self.is_activation(reader, is_for_bytes) => return false,
            (Family::Dense, _) => ("with_eltwise", "_eltwise"),
            _ if self.last == Link::Sum => ("with_postsum_act", "_act"),
            _ => ("with_act", "_act"),
        };
        if !self.last.advance(link) {
            return false;
        }
        // The other term of a sum must be the subgraph's last input.
        if link == Link::Sum && reader.inputs[1] == self.end() {
            reader.inputs.swap(0, 1);
        }
        let fits = reader.inputs[0] == self.end();
        if fits {
            self.members.push(index);
            self.attrs.insert(key.into(), if self.family == Family::Dense { "True" } else { "true" }.into());
            self.suffix += suffix;
        }
        fits
    }

    /// Whether the original can run it in this place.
    fn is_activation(&self, node: &Node, is_for_bytes: bool) -> bool {
        let is_dense = self.family == Family::Dense;
        match (node.op_name(), node.attr("act_type")) {
            _ if self.family == Family::Attention => false,
            ("Activation", Some("relu")) | ("LeakyReLU", None | Some("leaky" | "gelu")) => true,
            ("Activation", Some("sigmoid" | "softrelu" | "tanh")) => !is_for_bytes,
            ("clip", _) => node.param("a_min") == Some(0f32) && !(is_for_bytes && self.last == Link::Sum),
            ("LeakyReLU", Some("elu")) | ("abs", _) => is_dense,
            ("square" | "sqrt" | "exp", _) => is_dense && !is_for_bytes,
            _ => false,
        }
    }
}
