//! One row of the table gives the CPU loop, the gradient and its part of a fused chain.

use mxide_graph::Attrs;
use mxide_graph::passes::{differentiate, fuse_expressions};
use mxide_graph::prelude::*;

const POINTS: [f64; 4] = [-0.7, 0.2, 0.6, 1.9];

fn listed(name: &str) -> Op {
    let def = mxide_ops_elementwise::operators().into_iter().find(|def| def.name() == name).unwrap();
    Op::parse(Box::leak(def.into()), Attrs::new()).unwrap()
}

/// The program at `POINTS`, which each further input sees shifted by one more place.
fn evaluate(program: &Program) -> [f64; 4] {
    let (shape, mut results) = (Shape::from([4]), [0.0; 4]);
    let points: Vec<_> = POINTS.iter().cycle().take(4 + program.input_count()).copied().collect();
    let inputs: Vec<_> =
        points.windows(4).take(program.input_count()).map(|points| Tensor::of(&shape, points)).collect();
    program.evaluate(&inputs, &mut [TensorMut::of(&shape, &mut results)]).unwrap();
    results
}

fn assert_close(name: &str, got: impl IntoIterator<Item = f64>, expected: [f64; 4]) {
    let got: Vec<_> = got.into_iter().collect();
    let is_close = |(a, b): (&f64, f64)| (a - b).abs() <= 1e-12 * (1.0 + b.abs()) || (a.is_nan() && b.is_nan());
    assert!(got.len() == 4 && got.iter().zip(expected).all(is_close), "{name}: {got:?} is not {expected:?}");
}

/// The expression of a graph that has fused into one node.
fn fused(mut graph: Graph, output: Value) -> Program {
    graph.outputs = vec![output];
    fuse_expressions(&mut graph);
    let ops: Vec<_> = graph.nodes.iter().flat_map(|node| &node.op).collect();
    assert_eq!(ops.len(), 1);
    ops[0].expression().unwrap().clone()
}

#[test]
fn sigmoid_is_a_loop_a_gradient_and_a_link_of_a_chain() {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let (mut graph, spec) = (Graph::new(true), Spec::new([4], DType::F64));
    let x = graph.add_input(spec.clone());
    let y = graph.apply(&listed("sigmoid"), &[x]).unwrap()[0];
    let swish = graph.apply(&listed("elemwise_mul"), &[x, y]).unwrap()[0];
    let ones = graph.constant(1.0, spec);
    let slope = differentiate(&mut graph, &[(y, ones)], &[x]).unwrap()[0].unwrap();

    let programs = [y, slope, swish].map(|output| fused(graph.clone(), output));
    let expected = [POINTS.map(sigmoid), POINTS.map(|x| sigmoid(x) * sigmoid(-x)), POINTS.map(|x| x * sigmoid(x))];
    programs.iter().zip(expected).for_each(|(program, expected)| assert_close("CPU", evaluate(program), expected));
}
