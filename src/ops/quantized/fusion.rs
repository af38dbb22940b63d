//! Moves a rescaling into the product or the rescaling that it follows, which saves a pass over 32-bit values.

use mxide_graph::prelude::*;

use crate::levels::Rescale;
use crate::product::Product;
use crate::scalar::{known, scalar};

pub fn absorb_rescalings(graph: &mut Graph) -> Result<()> {
    let uses = graph.use_counts();
    for node in 0..uses.len() {
        while absorb(graph, node, |value| uses[value.node][value.index] == 1).is_some() {}
    }
    Ok(())
}

/// Makes a rescaling of one term into a copy of that term's producer.
fn absorb(graph: &mut Graph, index: usize, has_one_use: impl Fn(Value) -> bool) -> Option<()> {
    let node = &graph.nodes[index];
    let (outer, &[link, factor]) = (*node.op.as_ref()?.downcast::<Rescale>()?, &node.inputs[..]) else { return None };
    let (mut producer, from, to) = (graph.nodes[link.node].clone(), graph.dtype(link), node.outputs[0].dtype);
    // Rounding to bytes is part of the result, unless nothing but a ReLU follows.
    let loses_no_rounding = from.size() > 1 || (from == to && known(graph, factor) == Some(1.0));
    (has_one_use(link) && loses_no_rounding).then_some(())?;
    let op = producer.op.take()?;
    let (op, factors) = if let Some(inner) = op.downcast::<Rescale>() {
        let both = Rescale { is_rectified: inner.is_rectified || outer.is_rectified };
        (Op::internal(op.name(), both), producer.inputs.len() / 2..producer.inputs.len())
    } else {
        let mut product = *op.downcast::<Product>().filter(|_| to != DType::I32)?;
        product.bounds = product.bounds.map(|bound| bound.max(outer.least()));
        (Op::internal(op.name(), product), Product::FACTOR..Product::FACTOR + 1)
    };
    for own in &mut producer.inputs[factors] {
        *own = scalar(graph, [*own, factor], |[a, b]| a * b);
    }
    let node = &mut graph.nodes[index];
    (node.op, node.inputs, node.name) = (Some(op), producer.inputs, producer.name);
    Some(())
}
