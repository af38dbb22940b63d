//! One row of the table gives the CPU loop, the gradient, its part of a fused chain and the CUDA source.

use std::io::Write;
use std::process::{Command, Stdio};

use mxide_graph::passes::{differentiate, fuse_formulas};
use mxide_graph::prelude::*;
use mxide_graph::{Attrs, Registry};

const POINTS: [f64; 4] = [-0.7, 0.2, 0.6, 1.9];

fn registry() -> &'static Registry {
    Registry::install(|| Registry::new(mxide_ops_elementwise::operators(), Vec::new()))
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

/// The formula of a graph that has fused into one node.
fn fused(mut graph: Graph, output: Value) -> Program {
    graph.outputs = vec![output];
    fuse_formulas(&mut graph);
    let ops: Vec<_> = graph.nodes.iter().flat_map(|node| &node.op).collect();
    assert_eq!(ops.len(), 1);
    ops[0].formula().unwrap().clone()
}

/// Compiles the CUDA source of programs for the host, and runs each as [`evaluate`] does.
fn run_cuda_source(name: &str, programs: &[Program]) -> Vec<Vec<f64>> {
    let mut source = "#include <math.h>\n#include <stdio.h>\n#define __device__\n".to_owned();
    let mut calls = format!("double in[] = {{{0}, {0}}}, out;\n", POINTS.map(|point| point.to_string()).join(", "));
    for (index, program) in programs.iter().enumerate() {
        source += &program.cuda_source(&format!("f{index}"));
        calls += &format!(
            "for (int i = 0; i < 4; i++) {{ f{index}(in + i, &out); printf(\"%.17g \", out); }}\nputs(\"\");\n"
        );
    }
    let binary = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    let mut compiler = Command::new("c++").args(["-xc++", "-", "-o", &binary]).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(format!("{source}int main() {{ {calls} }}").as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
    let printed = String::from_utf8(Command::new(binary).output().unwrap().stdout).unwrap();
    printed.lines().map(|line| line.split_whitespace().map(|number| number.parse().unwrap()).collect()).collect()
}

#[test]
fn sigmoid_is_a_loop_a_gradient_a_link_of_a_chain_and_cuda_source() {
    registry();
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let (mut graph, spec) = (Graph::new(true), Spec::new([4], DType::F64));
    let x = graph.add_input(spec.clone());
    let y = graph.call("sigmoid", &[], &[x]).unwrap();
    let swish = graph.call("elemwise_mul", &[], &[x, y]).unwrap();
    let ones = graph.constant(1.0, spec);
    let slope = differentiate(&mut graph, &[(y, ones)], &[x]).unwrap()[0].unwrap();

    let programs = [y, slope, swish].map(|output| fused(graph.clone(), output));
    let expected = [POINTS.map(sigmoid), POINTS.map(|x| sigmoid(x) * sigmoid(-x)), POINTS.map(|x| x * sigmoid(x))];
    for ((program, from_source), expected) in programs.iter().zip(run_cuda_source("sigmoid", &programs)).zip(expected) {
        assert_close("CPU", evaluate(program), expected);
        assert_close("CUDA source", from_source, expected);
    }
}

#[test]
fn every_rows_cuda_source_agrees_with_its_cpu_loop() {
    let ops = registry().defs().iter().filter_map(|def| Op::parse(def, Attrs::new()).ok());
    // The host's C library has no erfinv.
    let ops: Vec<_> = ops.filter(|op| op.formula().is_some() && op.name() != "erfinv").collect();
    let programs: Vec<_> = ops.iter().filter_map(|op| op.formula().cloned()).collect();
    let from_source = run_cuda_source("table", &programs);
    assert!(from_source.len() == ops.len() && ops.len() > 100);
    for ((op, program), from_source) in ops.iter().zip(&programs).zip(from_source) {
        assert_close(op.name(), from_source, evaluate(program));
    }
}

#[test]
fn the_cuda_source_of_numpys_primitives_agrees_with_their_cpu_loops() {
    let formulas: [fn(Expr, Expr) -> Expr; 8] = [
        |a, _| a.round_even(),
        |a, _| a.exp2(),
        Expr::atan2,
        Expr::copysign,
        Expr::bit_and,
        Expr::bit_or,
        Expr::bit_xor,
        Expr::lcm,
    ];
    let programs = formulas.map(|formula| Program::new(|[a, b]| formula(a * 15.0, b * 20.0)));
    for (index, (program, from_source)) in programs.iter().zip(run_cuda_source("numpy", &programs)).enumerate() {
        assert_close(&format!("formula {index}"), from_source, evaluate(program));
    }
}
