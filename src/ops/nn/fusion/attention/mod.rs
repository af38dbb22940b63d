//! Attention as one kernel, which keeps no matrix of scores: a product, a scale, a mask, a softmax and a product.

mod operator;
mod transposes;

use mxide_graph::builtin::MatMul;
use mxide_graph::fusion::{Found, Fusion, Pattern, Purpose, Stage, Target, any, expression_where, op, op_where};
use mxide_graph::passes::expand_composites;
use mxide_graph::prelude::*;
use mxide_kernels::attention::{self as kernels, Heads};
use mxide_kernels::expression::{Binary, Step};
use mxide_kernels::strided::Window;
use operator::Attention;

use crate::attention::Interleaved;
use crate::softmax::Softmax;

/// What an expression multiplies its one input by.
fn factor(program: &Program) -> Option<f32> {
    let steps = program.steps();
    let &[_, _, Step::Binary(function, left, right)] = steps else { return None };
    match (function, steps[left], steps[right]) {
        (Binary::Mul, Step::Input(_), Step::Constant(factor)) => Some(factor.get()),
        (Binary::Mul, Step::Constant(factor), Step::Input(_)) => Some(factor.get()),
        (Binary::Div, Step::Input(_), Step::Constant(divisor)) => Some(divisor.get::<f32>().recip()),
        _ => None,
    }
}

fn is_scaling(op: &Op) -> bool {
    op.expression().and_then(factor).is_some_and(f32::is_normal)
}

fn is_sum(program: &Program) -> bool {
    program.input_count() == 2 && program.is_like(&Program::new(|[a, b]| a + b))
}

/// From scores to weights.
fn weights(scores: Pattern, purpose: Purpose) -> Pattern {
    let scaled = scores.reshaped().maybe(|scores| op_where(is_scaling, [scores]).named("scaled").reshaped());
    let masked = scaled.maybe(|scores| expression_where(is_sum, scores.named("unmasked")).named("masked").reshaped());
    let weights = op::<Softmax>([masked]).named("softmax").of_type(DType::F32).reshaped();
    if purpose == Purpose::Training {
        return weights;
    }
    // Before the twins have taken over, a Dropout is still there.
    let vanishes = |op: &Op| op.inference_twin().is_some_and(Op::is_view);
    weights.maybe(|weights| op_where(vanishes, [weights]).reshaped())
}

/// The mask of a sum that was found, and how it is broadcast.
fn mask(graph: &Graph, found: &Found, keys: usize) -> Option<(Value, Window)> {
    let sum = found.node(graph, "masked");
    let scores = found.value("unmasked");
    let mask = sum.inputs.into_iter().find(|&input| input != scores)?;
    let shape = graph.shape(scores);
    let fits = sum.outputs[0] == *graph.spec(scores) && shape.last() == Some(&keys) && graph.dtype(mask) == DType::F32;
    fits.then(|| (mask, Window::broadcast(&graph.shape(mask), &shape)))
}

/// Completes a kernel with what lies between the two products.
fn fuse(graph: &mut Graph, found: &Found, mut kernel: kernels::Attention, operands: [Value; 3]) -> Option<Value> {
    let keys = kernel.keys.rows();
    let softmax = found.node(graph, "softmax");
    let shape = &softmax.outputs[0].shape;
    kernel.inverse_temperature = found.operator::<Softmax>(graph, "softmax").scale_along_last_axis(shape)?;
    let is_f32 = operands.iter().all(|&operand| graph.dtype(operand) == DType::F32 && graph.shape(operand).size() > 0);
    let is_as_scored = graph.shape(found.value("scores")).size() == kernel.heads * kernel.queries.rows() * keys;
    if !is_f32 || !is_as_scored || shape.last() != Some(&keys) {
        return None;
    }
    if found.get("scaled").is_some() {
        kernel.scale *= factor(found.node(graph, "scaled").op?.expression()?)?;
    }
    let mask = match found.get("masked") {
        Some(_) => Some(mask(graph, found, keys)?),
        None => None,
    };
    let (mut definition, inputs) = found.extract(graph);
    expand_composites(&mut definition).ok()?;
    let mut traits = definition.nodes.iter().flat_map(|node| &node.op).map(Op::traits);
    if traits.any(|traits| traits.is_loss || traits.has_stateful_gradient) {
        return None;
    }
    let place = |value: Value| inputs.iter().position(|&input| input == value).expect("the match reads it");
    let attention = Attention {
        kernel,
        definition: definition.into(),
        operands: operands.map(place),
        mask: mask.map(|(terms, window)| (place(terms), window)),
        lengths: softmax.inputs.get(1).copied().map(place),
    };
    Some(graph.add_one("_attention", attention, &inputs, graph.spec(found.last).clone()))
}

fn from_products(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let [first, second] = ["scores", "mix"].map(|name| found.operator::<MatMul>(graph, name));
    let operands = ["queries", "keys", "values"].map(|name| found.value(name));
    let shapes = operands.map(|operand| graph.shape(operand));
    let [queries, keys, values] = shapes.each_ref().map(Heads::dense);
    let keys = if first.transpose_b { keys } else { keys.transposed() };
    let values = if second.transpose_b { values.transposed() } else { values };
    let output = Heads::dense(&graph.shape(found.last));
    let heads = shapes[0].size_of(..shapes[0].len() - 2);
    let is_plain = !first.transpose_a && !second.transpose_a;
    if !is_plain || values.rows() != keys.rows() || output.rows() != queries.rows() {
        return Ok(None);
    }
    let kernel = kernels::Attention { heads, queries, keys, values, output, scale: 1.0, inverse_temperature: 1.0 };
    Ok(fuse(graph, found, kernel, operands))
}

/// These are read where they lie, which is why they are taken before they expand.
fn from_interleaved(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let mut parts = Vec::new();
    for name in ["scores", "mix"] {
        let product: Interleaved = found.operator(graph, name);
        parts.extend(product.projections(graph, &found.node(graph, name).inputs)?);
    }
    let [queries, keys, values] = &parts[..] else { return Ok(None) };
    let is_alike = queries.count == values.count && keys.heads.rows() == values.heads.rows();
    if !is_alike || graph.shape(found.last)[0] != queries.heads.rows() {
        return Ok(None);
    }
    let kernel = kernels::Attention {
        heads: queries.count,
        queries: queries.heads,
        keys: keys.heads,
        values: values.heads,
        output: Heads::interleaved(queries.heads.rows(), values.count, values.heads.columns(), 0, 1),
        scale: (queries.heads.columns() as f32).sqrt().recip(),
        inverse_temperature: 1.0,
    };
    Ok(fuse(graph, found, kernel, [queries.value, keys.value, values.value]))
}

fn fusions_for(purpose: Purpose, serves: fn(Target) -> bool) -> [Fusion; 2] {
    let scores = op::<MatMul>([any("queries"), any("keys")]).named("scores");
    let products = op::<MatMul>([weights(scores, purpose), any("values")]).named("mix");
    let scores = op_where(Interleaved::gives_scores, []).named("scores");
    let interleaved = op_where(Interleaved::mixes, [any("values"), weights(scores, purpose)]).named("mix");
    [
        Fusion { stage: Stage::Written, serves, pattern: interleaved, replace: from_interleaved },
        Fusion { stage: Stage::Expanded, serves, pattern: products, replace: from_products },
    ]
}

pub fn fusions() -> Vec<Fusion> {
    let inference = fusions_for(Purpose::Inference, Target::is_cpu_inference);
    let training = fusions_for(Purpose::Training, Target::is_cpu_training);
    inference.into_iter().chain(transposes::fusions()).chain(training).collect()
}
