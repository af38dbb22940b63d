//! Moves a rescaling into the product or the rescaling that it follows, which saves a pass over 32-bit values.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, any, op};
use mxide_graph::prelude::*;

use crate::product::Product;
use crate::scalar::{known, scalar};
use crate::values::Rescale;

/// Makes a rescaling of one term into a copy of that term's producer.
fn absorb(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let outer: Rescale = found.operator(graph, "rescale");
    let factor = found.value("factor");
    let mut producer = found.node(graph, "producer");
    let from = producer.outputs[0].dtype;
    let to = graph.spec(found.last).clone();
    // Rounding to bytes is part of the result, unless nothing but a ReLU follows.
    let loses_no_rounding = from.size() > 1 || (from == to.dtype && known(graph, factor) == Some(1.0));
    let has_one_term = found.node(graph, "rescale").inputs.len() == 2;
    let Some(op) = producer.op.filter(|_| has_one_term && loses_no_rounding) else { return Ok(None) };

    let (op, factors) = if let Some(inner) = op.downcast::<Rescale>() {
        let both = Rescale { is_rectified: inner.is_rectified || outer.is_rectified };
        (Op::internal(op.name(), both), producer.inputs.len() / 2..producer.inputs.len())
    } else if let Some(product) = op.downcast::<Product>().filter(|_| to.dtype != DType::I32) {
        let mut product = product.clone();
        product.bounds = product.bounds.map(|bound| bound.max(outer.least()));
        (Op::internal(op.name(), product), Product::FACTOR..Product::FACTOR + 1)
    } else {
        return Ok(None);
    };
    graph.layer = producer.name;
    for own in &mut producer.inputs[factors] {
        *own = scalar(graph, [*own, factor], |[a, b]| a * b);
    }
    Ok(Some(graph.add(op, &producer.inputs, [to])[0]))
}

pub fn fusions() -> Vec<Fusion> {
    let producer = op::<Rescale>([]).or(op::<Product>([])).named("producer");
    let pattern = op::<Rescale>([producer, any("factor")]).named("rescale");
    vec![Fusion { stage: Stage::Arranged, serves: Target::is_cpu_inference, pattern, replace: absorb }]
}
