//! Times every algorithm on layers of many shapes, beside its estimated cost. It shows where a plan chooses badly.

use std::time::Instant;

use mxide_kernels::Precision;
use mxide_kernels::convolution::{ConvPlan, Convolution, Direction, Reuse, WeightGradientPlan};
use mxide_kernels::epilogue::{Epilogue, Output, PostOp};
use mxide_kernels::sliding::{Slide, Sliding};
use mxide_tensor::{Dependents, Keep, Scratch, Stamp, Tensor};

/// The input channels, the output channels, the groups, the image's side, the kernel's side and the stride.
const LAYERS: &[[usize; 6]] = &[
    [3, 32, 1, 224, 3, 2],
    [3, 64, 1, 224, 7, 2],
    [3, 10, 1, 300, 3, 1],
    [1, 16, 1, 160, 5, 1],
    [8, 8, 1, 160, 3, 1],
    [10, 16, 1, 150, 3, 1],
    [16, 16, 1, 192, 3, 1],
    [16, 32, 1, 150, 3, 1],
    [32, 16, 1, 192, 3, 1],
    [24, 24, 1, 96, 3, 1],
    [32, 32, 1, 96, 3, 1],
    [40, 40, 1, 48, 3, 1],
    [64, 64, 1, 56, 3, 1],
    [128, 128, 1, 28, 3, 1],
    [256, 256, 1, 14, 3, 1],
    [512, 512, 1, 7, 3, 1],
    [64, 128, 1, 56, 3, 2],
    [32, 3, 1, 160, 3, 1],
    [16, 1, 1, 192, 3, 1],
    [24, 21, 1, 128, 1, 1],
    [16, 96, 1, 112, 1, 1],
    [96, 24, 1, 56, 1, 1],
    [64, 256, 1, 56, 1, 1],
    [256, 64, 1, 56, 1, 1],
    [1024, 256, 1, 14, 1, 1],
    [512, 2048, 1, 7, 1, 1],
    [768, 3072, 1, 1, 1, 1],
    [768, 768, 1, 3, 1, 1],
    [96, 96, 96, 56, 3, 1],
    [144, 144, 144, 28, 5, 1],
    [64, 64, 16, 56, 3, 1],
    [48, 48, 2, 56, 3, 1],
    [32, 32, 1, 48, 5, 1],
];

fn noise(len: usize) -> Scratch<f32> {
    let mut values = Scratch::new(len).unwrap();
    values.iter_mut().enumerate().for_each(|(at, value)| *value = (at as f32 * 0.37).sin());
    values
}

fn least_microseconds(mut run: impl FnMut()) -> f64 {
    let (start, mut least) = (Instant::now(), f64::INFINITY);
    for round in 0.. {
        let before = Instant::now();
        run();
        least = least.min(before.elapsed().as_secs_f64() * 1e6);
        if round > 1 && start.elapsed().as_millis() > 15 {
            break;
        }
    }
    least
}

/// Prints the cheapest estimate first.
fn report(title: &str, mut results: Vec<(&str, f64, f64)>) {
    results.sort_by(|a, b| a.1.total_cmp(&b.1));
    print!("  {title}:");
    for (name, cost, time) in results.into_iter().take(5) {
        let name = name.replace("mxide_kernels::convolution::quantized::format::", "");
        print!("  {name} {time:.0} µs ({:.0} kcycles)", cost / 1e3);
    }
    println!();
}

fn main() {
    mxide_engine::set_thread_count(1);
    for &[inputs, outputs, groups, side, kernel, stride] in LAYERS {
        let pad = kernel / 2;
        let axis = Slide { input: side, output: (side - 1) / stride + 1, kernel, stride, dilate: 1, pad };
        let conv = Convolution { inputs, outputs, groups, sliding: Sliding::new(1, &[axis, axis]) };
        println!("{inputs} to {outputs} channels in {groups} groups, side {side}, kernel {kernel}, stride {stride}");
        let [mut x, mut y] = [conv.sliding.input_len(inputs), conv.sliding.output_len(outputs)].map(noise);
        let (mut weights, bias) = (noise(conv.weights_len()), noise(inputs.max(outputs)));
        let (shape, dependents) = ([weights.len()].into(), Dependents::default());
        let stamp = Some(Stamp { version: 0, offset: 0, dependents: &dependents });
        for (title, direction, reuse, keep) in [
            ("inference", Direction::Forward, Reuse::Many(Precision::Medium), Keep::AtOnce),
            ("input's gradient", Direction::Transposed, Reuse::Once, Keep::OnSecondUse),
        ] {
            let weights = Tensor { stamp: stamp.filter(|_| keep == Keep::AtOnce), ..Tensor::of(&shape, &weights) };
            let (input, output) = if direction == Direction::Forward { (&x, &mut y) } else { (&y, &mut x) };
            let epilogue = Epilogue::from_iter([PostOp::Bias(&bias)]);
            let time = |(plan, cost): (ConvPlan, f64)| {
                let run = || {
                    let output = Output::new(output, plan.output_channels(), &epilogue);
                    plan.prepare(weights, keep).unwrap().run(input, output).unwrap();
                };
                (plan.algorithm_name::<f32>(), cost, least_microseconds(run))
            };
            report(title, ConvPlan::candidates::<f32>(conv, direction, reuse).into_iter().map(time).collect());
        }
        let time = |(plan, cost): (WeightGradientPlan, f64)| {
            (plan.algorithm_name::<f32>(), cost, least_microseconds(|| plan.run(&x, &y, &mut weights).unwrap()))
        };
        report("weights' gradient", WeightGradientPlan::candidates::<f32>(conv).into_iter().map(time).collect());
    }
}
