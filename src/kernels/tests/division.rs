//! Each heavy kernel has enough tasks for a server's threads. `--nocapture` prints the speed-ups that they allow.

use mxide_engine::set_thread_count;
use mxide_kernels::Precision;
use mxide_kernels::attention::{Attention, Given, Heads};
use mxide_kernels::convolution::{ConvPlan, Convolution, Direction, Reuse, WeightGradientPlan};
use mxide_kernels::epilogue::{Epilogue, Output};
use mxide_kernels::expression::Program;
use mxide_kernels::gemm::{Matrix, matmul};
use mxide_kernels::int8::Int8Plan;
use mxide_kernels::normalize::Channels;
use mxide_kernels::parallel::task_counts;
use mxide_kernels::pooling::{Pool, Pooling};
use mxide_kernels::sliding::{Slide, Sliding};
use mxide_kernels::softmax::Softmax;
use mxide_tensor::{DType, Keep, Shape, Tensor, TensorMut};

/// Of a number with many digits, since sums of small integers take another way.
fn filled(len: usize) -> Vec<f32> {
    vec![0.7; len]
}

fn layer(batch: usize, side: usize, [inputs, outputs, groups]: [usize; 3], kernel: usize) -> Convolution {
    let axis = Slide { input: side, output: side, kernel, pad: kernel / 2, ..Slide::UNIT };
    Convolution { inputs, outputs, groups, sliding: Sliding::new(batch, &[axis, axis]) }
}

/// The input, the weights and the output.
fn arrays(layer: Convolution) -> [Vec<f32>; 3] {
    let pixels = layer.sliding.batch * layer.sliding.product(|axis| axis.input);
    [pixels * layer.inputs, layer.outputs * layer.filter_len(), pixels * layer.outputs].map(filled)
}

fn forward(layer: Convolution) -> Vec<usize> {
    let [input, weights, mut output] = arrays(layer);
    let plan = ConvPlan::new(layer, Direction::Forward, DType::F32, Reuse::Many(Precision::Highest));
    let shape = [weights.len()].into();
    let prepared = plan.prepare(Tensor::of(&shape, &weights), Keep::AtOnce).unwrap();
    let epilogue = Epilogue::default();
    task_counts(|| prepared.run(&input, Output::new(&mut output, layer.outputs, &epilogue)).unwrap())
}

fn weight_gradient(layer: Convolution) -> Vec<usize> {
    let [input, mut weights, output] = arrays(layer);
    let counts = task_counts(|| WeightGradientPlan::new(layer, DType::F32).run(&input, &output, &mut weights).unwrap());
    // Three loops check the data first, and those after the main one add up its parts and rearrange them.
    counts[..4].to_vec()
}

fn in_bytes(layer: Convolution) -> Vec<usize> {
    let [input, weights, mut output] = arrays(layer);
    let plan = Int8Plan::new(layer);
    let packed = plan.pack(&vec![1; weights.len()]).unwrap();
    let (input, shapes) = (vec![1u8; input.len()], [input.len(), output.len()].map(|len| Shape::from([len])));
    let (input, mut output) = (Tensor::of(&shapes[0], &input), TensorMut::of(&shapes[1], &mut output));
    task_counts(|| plan.run(&packed, input, &Epilogue::default(), &mut output).unwrap())
}

fn product(rows: usize, depth: usize, columns: usize) -> Vec<usize> {
    let [left, right, mut output] = [rows * depth, depth * columns, rows * columns].map(filled);
    let (left, right) = (Matrix::new(&left, rows, depth), Matrix::new(&right, columns, depth).t());
    task_counts(|| matmul(left, right, &mut output, &Epilogue::default()).unwrap())
}

fn attention(heads: usize, len: usize, is_backward: bool) -> Vec<usize> {
    let each = Heads::dense(&[len, 64].into());
    let kernel = Attention {
        heads,
        queries: each,
        keys: each,
        values: each,
        output: each,
        scale: 1.0,
        inverse_temperature: 1.0,
    };
    let [input, mut output] = [heads * len * 64; 2].map(filled);
    let operands = [&input[..]; 3];
    let given = Given { operands, mask: None, lengths: None, output_gradient: &input };
    task_counts(|| match is_backward {
        true => kernel.backward(given, &mut [&mut output], [0; 3]).unwrap(),
        false => kernel.run(operands, None, None, &mut output).unwrap(),
    })
}

/// Of 8 images of 56 × 56 × 64.
fn on_images(kernel: impl FnOnce(&[f32], &mut [f32])) -> Vec<usize> {
    let [input, mut output] = [8 * 56 * 56 * 64; 2].map(filled);
    task_counts(|| kernel(&input, &mut output))
}

fn expression(input: &[f32], output: &mut [f32]) {
    let shape = Shape::from([input.len()]);
    let program = Program::new(|[x]| x * x.sigmoid());
    program.evaluate(&[Tensor::of(&shape, input)], &mut [TensorMut::of(&shape, output)]).unwrap();
}

fn kernels() -> Vec<(&'static str, Vec<usize>)> {
    let pooling = Pooling { pool: Pool::Max, channels: 64, sliding: layer(8, 56, [64; 3], 3).sliding };
    vec![
        ("product of 512 × 768 × 768", product(512, 768, 768)),
        ("product of 1 × 1024 × 4096", product(1, 1024, 4096)),
        ("1 × 1 convolution, 56 × 56 × 64 to 256", forward(layer(1, 56, [64, 256, 1], 1))),
        ("1 × 1 convolution, 7 × 7 × 512 to 2048", forward(layer(1, 7, [512, 2048, 1], 1))),
        ("the same in int8", in_bytes(layer(1, 7, [512, 2048, 1], 1))),
        ("3 × 3 convolution, 56 × 56 × 64", forward(layer(1, 56, [64, 64, 1], 3))),
        ("3 × 3 convolution, 14 × 14 × 256", forward(layer(1, 14, [256, 256, 1], 3))),
        ("3 × 3 convolution, 256 × 256 × 16", forward(layer(1, 256, [16, 16, 1], 3))),
        ("depthwise convolution, 56 × 56 × 144", forward(layer(1, 56, [144; 3], 3))),
        ("weights' gradient, 8 of 28 × 28 × 128", weight_gradient(layer(8, 28, [128, 128, 1], 3))),
        ("attention, 12 heads of 512", attention(12, 512, false)),
        ("its gradient, 96 heads of 128", attention(96, 128, true)),
        ("pooling", on_images(|input, output| pooling.forward(input, output).unwrap())),
        ("BatchNorm's statistics", on_images(|input, _| drop(Channels { count: 64, inner: 1 }.moments(input)))),
        ("softmax", on_images(|input, output| Softmax::new(56, 1).run(input, output))),
        ("an expression", on_images(expression)),
    ]
}

#[test]
fn the_heavy_kernels_occupy_most_of_16_threads_and_many_of_64() {
    let mut short = Vec::new();
    for (threads, least) in [(16, 12.0), (64, 24.0)] {
        set_thread_count(threads);
        for (name, counts) in kernels() {
            // Loops that copy or check come before the main one.
            let tasks = counts.last().copied().unwrap_or(1);
            let speedup = tasks as f64 / tasks.div_ceil(threads) as f64;
            println!("{threads} threads, {name}: {speedup:.0} from {counts:?}");
            if speedup < least {
                short.push((threads, name, tasks));
            }
        }
    }
    assert_eq!(short, []);
}
