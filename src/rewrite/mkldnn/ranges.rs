//! What MKLDNN_QUANTIZE does to a symbol that is already quantized and calibrated.

use mxide_tensor::Result;

use crate::quantize::{calibrated_range, set_calibrated_range};
use crate::{Draft, Node, Port};

pub fn fuse_ranges(draft: &mut Draft) -> Result<()> {
    narrow_outputs(draft)?;
    align_concatenations(draft)
}

/// Whether a node can narrow its own 32-bit output, and if so whether to floats too.
fn can_output_floats(node: &Node) -> Option<bool> {
    let is_wide = node.output_count() == 3 && calibrated_range(node).is_none();
    match node.op_name() {
        "_sg_mkldnn_conv" | "_contrib_quantized_elemwise_add" => Some(false),
        "_sg_mkldnn_fully_connected"
        | "_sg_mkldnn_selfatt_qk"
        | "_sg_mkldnn_selfatt_valatt"
        | "_contrib_quantized_elemwise_mul" => Some(true),
        _ => None,
    }
    .filter(|_| is_wide)
}

/// Moves a calibrated requantize, and a dequantize after it, into the layer that they follow.
fn narrow_outputs(draft: &mut Draft) -> Result<()> {
    let readers = draft.readers();
    let only_reader = |draft: &Draft, node: usize, op_name: &str| {
        let reader = readers[node].first().copied()??;
        let reads_all = draft.nodes[reader].inputs == [0, 1, 2].map(|index| Port { node, index });
        (readers[node].len() == 3 && reads_all && draft.nodes[reader].op_name() == op_name).then_some(reader)
    };
    for layer in 0..draft.nodes.len() {
        let Some(can_output_floats) = can_output_floats(&draft.nodes[layer]) else { continue };
        let Some(requantize) = only_reader(draft, layer, "_contrib_requantize") else { continue };
        let Some(range) = calibrated_range(&draft.nodes[requantize]) else { continue };
        let dequantize = only_reader(draft, requantize, "_contrib_dequantize").filter(|_| can_output_floats);
        let mut node = draft.nodes[layer].clone();
        match dequantize {
            Some(_) => node.set_attrs(&[("enable_float_output", &"True")])?,
            None => set_calibrated_range(&mut node, range)?,
        }
        draft.nodes[dequantize.unwrap_or(requantize)] = node;
    }
    draft.sort();
    Ok(())
}

/// Gives one range to the layers that only feed a concatenation, which then need not rescale them.
fn align_concatenations(draft: &mut Draft) -> Result<()> {
    let (readers, count) = (draft.readers(), draft.nodes.len());
    // For a concatenation or a pooling, the last concatenation that all its values reach.
    let (mut ends, mut feeders) = (vec![None; count], vec![Vec::new(); count]);
    for (index, node) in draft.nodes.iter().enumerate().rev() {
        let mut reached = readers[index].iter().map(|reader| reader.and_then(|reader| ends[reader]));
        let end: Option<usize> = reached.next().flatten().filter(|&end| reached.all(|other| other == Some(end)));
        match (node.op_name(), end.zip(calibrated_range(node))) {
            ("_contrib_quantized_concat", _) => ends[index] = end.or(Some(index)),
            ("_contrib_quantized_pooling", _) => ends[index] = end,
            (_, Some((end, range))) => feeders[end].push((index, range)),
            _ => {}
        }
    }
    for feeders in feeders.iter().filter(|feeders| feeders.len() > 1) {
        let range = feeders.iter().fold([0f32; 2], |all, (_, own)| [all[0].min(own[0]), all[1].max(own[1])]);
        feeders.iter().try_for_each(|&(node, _)| set_calibrated_range(&mut draft.nodes[node], range))?;
    }
    Ok(())
}
