//! For inference, attention reads and writes its heads where they lie, which spares the transposes around it.

use mxide_graph::builtin::Permute;
use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;

use super::operator::Attention;

/// The transpose that gives a value, behind any views: its input and its order.
fn transpose_behind(graph: &Graph, mut value: Value) -> Option<(Value, &[usize])> {
    while graph.nodes[value.node].op.as_ref()?.is_view() {
        value = graph.nodes[value.node].inputs[0];
    }
    let node = &graph.nodes[value.node];
    Some((node.inputs[0], &node.op.as_ref()?.downcast::<Permute>()?.order))
}

fn take_in_operands(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let mut attention: Attention = found.operator(graph, "attention");
    let node = found.node(graph, "attention");
    let mut inputs = node.inputs.clone();
    let kernel = &mut attention.kernel;
    for (heads, input) in
        [&mut kernel.queries, &mut kernel.keys, &mut kernel.values].into_iter().zip(&mut attention.operands)
    {
        let Some((source, order)) = transpose_behind(graph, inputs[*input]) else { continue };
        if let Some(strided) = heads.before_transpose(&graph.shape(source), order) {
            // Another operand may share the input, so this one gets its own.
            (*heads, *input) = (strided, inputs.len());
            inputs.push(source);
        }
    }
    if inputs.len() == node.inputs.len() {
        return Ok(None);
    }
    let places = attention
        .operands
        .iter_mut()
        .chain(&mut attention.lengths)
        .chain(attention.mask.as_mut().map(|mask| &mut mask.0));
    let used = Vec::from_iter(places.enumerate().map(|(new, place)| inputs[std::mem::replace(place, new)]));
    Ok(Some(graph.add_one("_attention", attention, &used, node.outputs[0].clone())))
}

fn take_in_result(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let mut attention: Attention = found.operator(graph, "attention");
    let (node, output) = (found.node(graph, "attention"), graph.spec(found.last).clone());
    let transpose = graph.nodes[found.last.node].op.as_ref().and_then(Op::downcast::<Permute>);
    let order = Permute::inverse(&transpose.expect("the pattern ends in one").order);
    let keeps_rows_dense = order.last() == Some(&3);
    let strided = attention.kernel.output.before_transpose(&output.shape, &order).filter(|_| keeps_rows_dense);
    Ok(strided.map(|strided| {
        attention.kernel.output = strided;
        graph.layer = node.name;
        graph.add_one("_attention", attention, &node.inputs, output)
    }))
}

pub fn fusions() -> [Fusion; 2] {
    let attention = op::<Attention>([]).named("attention");
    let fusion =
        |pattern, replace| Fusion { stage: Stage::Expanded, serves: Target::is_cpu_inference, pattern, replace };
    [fusion(attention.clone(), take_in_operands), fusion(op::<Permute>([attention.reshaped()]), take_in_result)]
}
