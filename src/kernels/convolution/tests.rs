//! Every algorithm that accepts a random case, beside plain loops in f64.

use std::collections::BTreeSet;
use std::sync::Mutex;

use mxide_tensor::{DType, Float, Keep, OwnedTensor, Shape, Tensor};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::algorithm::Algorithm;
use super::*;
use crate::Precision;
use crate::epilogue::{Epilogue, Output};
use crate::pooling::{Pool, Pooling};
use crate::testing::{EpilogueCase, assert_close, noise, seeded};

const EXACT: Reuse = Reuse::Many(Precision::Highest);

/// Packs as inference does.
fn prepared<'a, T: Float>(plan: &ConvPlan, weights: &'a [T]) -> PreparedConv<'a, T> {
    let shape: &Shape = Box::leak(Box::new([weights.len()].into()));
    let stamp = Some(mxide_tensor::Stamp { version: 0, offset: 0, dependents: Box::leak(Box::default()) });
    plan.prepare(Tensor { stamp, ..Tensor::of(shape, weights) }, Keep::AtOnce).unwrap()
}

fn slide_of(more: usize, kernel: usize, stride: usize, dilate: usize, pad: usize) -> Slide {
    Slide {
        input: (kernel - 1) * dilate + more,
        output: (more + 2 * pad - 1) / stride + 1,
        kernel,
        stride,
        dilate,
        pad,
    }
}

pub fn slide() -> impl Strategy<Value = Slide> {
    let usual = (1..12usize, 1..4usize, 1..4usize, 1..3usize, 0..3usize);
    let wide_kernel = (1..3usize, 5..9usize, 1..3usize, 1..3usize, 0..2usize);
    prop_oneof![2 => usual, 1 => wide_kernel]
        .prop_map(|(more, kernel, stride, dilate, pad)| slide_of(more, kernel, stride, dilate, pad))
}

/// Any axes, or those that the special algorithms are for.
fn axes() -> impl Strategy<Value = Vec<Slide>> {
    let of_side = |side: usize| {
        (1..14usize, 1..4usize, 0..4usize).prop_map(move |(more, dilate, pad)| slide_of(more, side, 1, dilate, pad))
    };
    let plane = || prop::sample::select(vec![3, 3, 5]).prop_flat_map(move |side| (of_side(side), of_side(side)));
    let long = (20..50usize, prop::sample::select(vec![3, 3, 5, 7]), 1..3usize, 0..4usize);
    let long = long.prop_map(|(more, kernel, stride, pad)| slide_of(more, kernel, stride, 1, pad));
    let shallow = (1..4usize, 1..4usize, 1..3usize, 0..2usize)
        .prop_map(|(more, kernel, stride, pad)| slide_of(more, kernel, stride, 1, pad));
    let tall = (60..90usize, 1..4usize, 0..4usize).prop_map(|(more, kernel, pad)| slide_of(more, kernel, 1, 1, pad));
    prop_oneof![
        4 => prop::collection::vec(slide(), 0..3),
        1 => prop::collection::vec(shallow.clone(), 3),
        2 => prop_oneof![of_side(3), of_side(5)].prop_map(|width| vec![width]),
        3 => plane().prop_map(|(height, width)| vec![height, width]),
        1 => (shallow.clone(), plane()).prop_map(|(depth, (height, width))| vec![depth, height, width]),
        2 => (shallow, long).prop_map(|(height, width)| vec![height, width]),
        1 => (tall, slide()).prop_map(|(height, width)| vec![height, width]),
    ]
}

fn channels() -> impl Strategy<Value = (usize, usize, usize)> {
    let plain =
        [(3, 20), (70, 5), (1, 17), (8, 1), (24, 25), (4, 70), (32, 3)].map(|(inputs, outputs)| (inputs, outputs, 1));
    let grouped =
        [(4, 6, 2), (6, 9, 3), (36, 34, 2), (19, 19, 19), (70, 70, 70), (24, 24, 12), (20, 20, 5), (24, 24, 3)];
    prop::sample::select([&plain[..], &grouped].concat())
}

/// Calls `visit(input, weight, output)` with the indices of every product.
pub fn for_each_product(conv: &Convolution, mut visit: impl FnMut(usize, usize, usize)) {
    let (sliding, (inputs, outputs)) = (conv.sliding, conv.group_size());
    let (width, taps) = (sliding.axes[2].output, sliding.tap_count());
    for pixel in 0..sliding.output_rows() * width {
        sliding.for_each_source(&sliding.source_rows(pixel / width), pixel % width, |tap, source| {
            for to in 0..conv.outputs {
                let first_input = source * conv.inputs + to / outputs * inputs;
                (0..inputs).for_each(|from| {
                    visit(first_input + from, (to * inputs + from) * taps + tap, pixel * conv.outputs + to)
                });
            }
        });
    }
}

/// An input, weights and an output's gradient.
fn operands<T: Float>(conv: &Convolution) -> [Vec<T>; 3] {
    let lens = [conv.sliding.input_len(conv.inputs), conv.weights_len(), conv.sliding.output_len(conv.outputs)];
    [0, 1, 2].map(|index| noise(lens[index], index as u32))
}

/// Runs every algorithm of all three directions, and returns their names. `compare` takes a result and what is expected.
fn check<T: Float>(
    conv: Convolution,
    [x, w, dy]: &[Vec<T>; 3],
    post_ops: u16,
    compare: fn(&[T], &[f64]),
) -> Vec<&'static str> {
    let [mut y, mut dx, mut dw] = [dy, x, w].map(|like| vec![0.0; like.len()]);
    for_each_product(&conv, |input, weight, output| {
        y[output] += x[input].as_f64() * w[weight].as_f64();
        dx[input] += dy[output].as_f64() * w[weight].as_f64();
        dw[weight] += dy[output].as_f64() * x[input].as_f64();
    });
    let mut names = Vec::new();
    for (direction, input, sums) in [(Direction::Forward, x, y), (Direction::Transposed, dy, dx)] {
        let columns = if direction == Direction::Forward { conv.outputs } else { conv.inputs };
        let case = EpilogueCase::<T>::new(post_ops, sums.len(), columns);
        let expected = case.apply(sums);
        for (plan, _) in ConvPlan::candidates::<T>(conv, direction, EXACT) {
            println!("{direction:?} by {}", plan.algorithm_name::<T>());
            let mut got = vec![T::nan(); expected.len()];
            prepared(&plan, w).run(input, Output::new(&mut got, columns, &case.epilogue())).unwrap();
            compare(&got, &expected);
            names.push(plan.algorithm_name::<T>());
        }
    }
    for (plan, _) in WeightGradientPlan::candidates::<T>(conv) {
        println!("the weights' gradient by {}", plan.algorithm_name::<T>());
        let mut got = vec![T::nan(); dw.len()];
        plan.run(x, dy, &mut got).unwrap();
        compare(&got, &dw);
    }
    names
}

#[test]
fn every_algorithm_matches_plain_loops() {
    let tried = Mutex::new(BTreeSet::new());
    let cases = (axes(), channels(), 1..4usize, prop_oneof![Just(0), any::<u16>()]);
    let outcome = TestRunner::new(seeded(250)).run(&cases, |(axes, (inputs, outputs, groups), batch, post_ops)| {
        let conv = Convolution { inputs, outputs, groups, sliding: Sliding::new(batch, &axes) };
        let names = check::<f32>(conv, &operands(&conv), post_ops, |got, expected| assert_close(got, expected, 2e-4));
        tried.lock().unwrap().extend(names);
        if batch == 1 {
            check::<f64>(conv, &operands(&conv), post_ops, |got, expected| assert_close(got, expected, 1e-12));
        }
        Ok(())
    });
    outcome.unwrap();
    // Vectors of four lanes have no kernels with longer steps.
    let unavailable = 5 - crate::gemm::float_kernels::<f32>().len();
    let exact = Algorithm::<f32>::all().iter().filter(|algorithm| algorithm.precision == Precision::Highest);
    assert_eq!(tried.into_inner().unwrap().len() + unavailable, exact.count());
}

fn square(side: usize, [inputs, outputs, groups]: [usize; 3], kernel: usize, stride: usize) -> Convolution {
    let axis = slide_of(side + 1 - kernel, kernel, stride, 1, kernel / 2);
    Convolution { inputs, outputs, groups, sliding: Sliding::new(2, &[axis, axis]) }
}

fn line(len: usize, [inputs, outputs]: [usize; 2], kernel: usize) -> Convolution {
    let axis = slide_of(len + 1 - kernel, kernel, 1, 1, kernel / 2);
    Convolution { inputs, outputs, groups: 1, sliding: Sliding::new(2, &[axis]) }
}

#[test]
fn so_does_each_on_images_that_are_cut_into_pieces() {
    for conv in [
        square(30, [140, 33, 1], 3, 1),
        square(90, [6, 10, 1], 3, 2),
        square(50, [40, 40, 40], 3, 1),
        square(9, [130, 70, 1], 3, 1),
        square(17, [131, 70, 1], 5, 1),
        square(12, [601, 12, 1], 3, 2),
        line(411, [140, 70], 3),
    ] {
        check::<f32>(conv, &operands(&conv), 0b1001, |got, expected| assert_close(got, expected, 5e-4));
    }
}

#[test]
fn sums_of_small_integers_are_exact_in_every_algorithm() {
    let [three, five] = [3, 5].map(|side| square(14, [32, 32, 1], side, 1));
    for (conv, data_scale, weight_scale) in [
        (three, 1.0, 1.0),
        (three, 255.0, 1.0),
        (three, 3.0, 100.0),
        (five, 255.0, 1.0),
        (line(50, [32, 32], 3), 9.0, 9.0),
    ] {
        let [x, w, dy] = operands::<f32>(&conv);
        let whole =
            |values: Vec<f32>, scale: f32| values.iter().map(|x| (x.abs() * scale).ceil().copysign(*x)).collect();
        let operands = [whole(x, data_scale), whole(w, weight_scale), whole(dy, 1.0)];
        check::<f32>(conv, &operands, 0, |got, expected| assert_close(got, expected, 0.0));
    }
}

#[test]
fn an_infinite_input_reaches_just_its_own_windows_in_every_algorithm() {
    for conv in
        [square(9, [3, 12, 1], 5, 1), square(8, [1, 8, 1], 7, 2), square(12, [16, 16, 1], 5, 1), line(30, [16, 16], 3)]
    {
        let [mut x, w, dy] = operands::<f32>(&conv);
        x[(conv.sliding.axes[2].input + 4) * conv.inputs] = f32::INFINITY;
        check::<f32>(conv, &[x, w, dy], 0, |got, expected| {
            for (&got, &expected) in got.iter().zip(expected) {
                assert!(
                    f64::from(got) == expected || (f64::from(got) - expected).abs() < 1e-4,
                    "{got}, not {expected}"
                );
            }
        });
    }
}

#[test]
fn data_with_many_zeros_gives_the_same_sums_and_the_same_nans() {
    for conv in [Convolution::dense(230, 208, 256), Convolution::dense(25, 32, 384), square(11, [48, 128, 1], 3, 2)] {
        let [x, mut w, dy] = operands::<f32>(&conv);
        let x = Vec::from_iter(x.iter().map(|x| (x - 0.5).max(0.0)));
        check::<f32>(conv, &[x.clone(), w.clone(), dy], 0b1010, |got, expected| assert_close(got, expected, 1e-4));

        // The middle tap never reads padding, which may be skipped.
        w[conv.sliding.tap_count() / 2] = f32::INFINITY;
        let mut got = vec![0.0; conv.sliding.output_len(conv.outputs)];
        let plan = ConvPlan::new(conv, Direction::Forward, DType::F32, EXACT);
        prepared(&plan, &w).run(&x, Output::new(&mut got, conv.outputs, &Epilogue::default())).unwrap();
        assert!(got.chunks(conv.outputs).all(|pixel| !pixel[0].is_finite() && pixel[1].is_finite()));
    }
}

#[test]
fn subnormal_weights_keep_their_values_in_every_algorithm() {
    for conv in [
        square(9, [24, 24, 1], 3, 1),
        square(5, [8, 12, 2], 2, 2),
        square(6, [20; 3], 3, 1),
        Convolution::dense(2, 40, 9),
    ] {
        let [x, w, dy] = operands::<f32>(&conv);
        let scaled = |values: Vec<f32>, scale: f32| values.iter().map(|x| x * scale).collect();
        let compare = |got: &[f32], expected: &[f64]| {
            let largest = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
            assert!(
                got.iter().zip(expected).all(|(&got, expected)| (f64::from(got) - expected).abs() < 1e-5 * largest)
            );
        };
        check::<f32>(conv, &[scaled(x, 1e12), scaled(w, 1e-40), scaled(dy, 1e12)], 0, compare);
    }
}

/// Runs the algorithms of low precision. Each output's error is judged against the size of its own terms.
fn check_quantized(conv: Convolution, x: &[f32], w: &[f32]) {
    let [mut sums, mut squares] = [(); 2].map(|()| vec![0.0; conv.sliding.output_len(conv.outputs)]);
    for_each_product(&conv, |input, weight, output| {
        let term = f64::from(x[input]) * f64::from(w[weight]);
        sums[output] += term;
        squares[output] += term * term;
    });
    let plans = ConvPlan::candidates::<f32>(conv, Direction::Forward, Reuse::Many(Precision::Medium));
    let has_pairs = (conv.run_taps() * conv.inputs).is_multiple_of(2);
    let tolerances = [("Words", 1.5e-3), ("Bytes", 1e-1)].into_iter().chain(has_pairs.then_some(("Bfloat16", 1.5e-2)));
    for (name, tolerance) in tolerances {
        let (plan, _) = plans.iter().find(|(plan, _)| plan.algorithm_name::<f32>().contains(name)).unwrap();
        let mut got = vec![f32::NAN; sums.len()];
        prepared(plan, w).run(x, Output::new(&mut got, conv.outputs, &Epilogue::default())).unwrap();
        for ((got, expected), squares) in got.into_iter().map(f64::from).zip(&sums).zip(&squares) {
            let is_same = got == *expected || (got.is_nan() && expected.is_nan());
            assert!(is_same || (got - expected).abs() <= tolerance * squares.sqrt(), "{got}, not {expected}");
        }
    }
}

#[test]
fn low_precision_stays_near_plain_loops_on_data_of_any_scale() {
    for conv in [
        square(9, [35, 70, 1], 3, 1),
        square(15, [16, 9, 1], 3, 2),
        square(24, [32, 20, 1], 3, 1),
        Convolution::dense(1, 1100, 130),
        Convolution::dense(210, 41, 20),
    ] {
        let [x, w, _] = operands::<f32>(&conv);
        let scaled = |values: &[f32], scale: &dyn Fn(usize) -> f32| {
            Vec::from_iter(values.iter().enumerate().map(|(at, x)| x * scale(at)))
        };
        let of_channel = |channel: usize| 10f32.powi(channel as i32 % 9 - 4);
        let (taps, sample_len) = (conv.sliding.tap_count(), x.len() / conv.sliding.batch);
        check_quantized(conv, &x, &w);
        check_quantized(conv, &Vec::from_iter(x.iter().map(|x| x.max(0.0))), &w);
        check_quantized(
            conv,
            &scaled(&x, &|at| of_channel(at % conv.inputs)),
            &scaled(&w, &|at| of_channel(at / taps % conv.inputs).recip()),
        );
        check_quantized(
            conv,
            &scaled(&x, &|at| of_channel(at / sample_len)),
            &scaled(&w, &|at| of_channel(at / conv.filter_len())),
        );
        for odd in [f32::NAN, f32::INFINITY] {
            check_quantized(conv, &scaled(&x, &|at| if at == 5 { odd } else { 1.0 }), &w);
        }
        check_quantized(conv, &scaled(&x, &|_| 1e-25), &w);
    }
}

#[test]
fn inputs_and_outputs_of_other_types_are_converted() {
    let conv = square(70, [8, 20, 1], 3, 1);
    let [x, w, y] = operands::<f32>(&conv);
    let layer = prepared(&ConvPlan::new(conv, Direction::Forward, DType::F32, EXACT), &w);
    let (input_shape, output_shape, epilogue) = ([x.len()].into(), [y.len()].into(), Epilogue::default());
    for dtype in [DType::BF16, DType::F16] {
        let input = OwnedTensor::converted(Tensor::of(&input_shape, &x), dtype).unwrap();
        let mut sums = y.clone();
        layer.run(&input.view().cast().unwrap(), Output::new(&mut sums, conv.outputs, &epilogue)).unwrap();
        let expected = OwnedTensor::converted(Tensor::of(&output_shape, &sums), dtype).unwrap();
        let mut got = OwnedTensor::zeroed(expected.spec.clone()).unwrap();
        layer.run_converting(input.view(), Output::converting(&mut got.view_mut(), conv.outputs, &epilogue)).unwrap();
        assert_close(&got.view().cast::<f32>().unwrap(), &expected.view().cast::<f32>().unwrap(), 1e-2);
    }
}

proptest! {
    #![proptest_config(seeded(60))]
    #[test]
    fn depth_first_tiling_gives_what_whole_layers_do(
        layers in prop::collection::vec((0..4usize, 1..4usize, 1..3usize, 1..3usize, 0..3usize), 2..5),
        (height, width) in (40..70usize, prop_oneof![Just(1), 14..20usize]),
    ) {
        const WIDE: usize = 300;
        let (mut size, mut channels) = ([height, width], 3);
        let mut geometries = Vec::new();
        for &(kind, kernel, stride, dilate, pad) in &layers {
            let axis = |input: usize| {
                let kernel = if input > (kernel - 1) * dilate { kernel } else { 1 };
                slide_of(input - (kernel - 1) * dilate, kernel, stride, dilate, pad.min(kernel - 1))
            };
            let sliding = Sliding::new(2, &size.map(axis));
            let (outputs, groups) = match kind {
                0 | 1 => (if channels == WIDE { 5 } else { WIDE }, 1),
                _ => (channels, channels),
            };
            geometries.push((kind == 3, Convolution { inputs: channels, outputs, groups, sliding }));
            (size, channels) = ([1, 2].map(|axis| sliding.axes[axis].output), outputs);
        }
        let plan_for = |conv| {
            let mut plans = ConvPlan::candidates::<f32>(conv, Direction::Forward, EXACT).into_iter().map(|plan| plan.0);
            plans.rfind(|plan| StageShape::of_convolution(plan).is_some()).unwrap()
        };
        let parts = geometries.iter().map(|&(_, conv)| {
            let (plan, weights) = (plan_for(conv), noise::<f32>(conv.weights_len(), 1));
            let case = EpilogueCase::<f32>::new(0b1010, conv.sliding.output_len(conv.outputs), conv.outputs);
            (plan, weights, case)
        });
        let parts: Vec<_> = parts.collect();
        let input = noise::<f32>(geometries[0].1.sliding.input_len(3), 2);
        let (mut stages, mut expected) = (Vec::new(), input.clone());
        for (&(is_pooling, conv), (plan, weights, case)) in geometries.iter().zip(&parts) {
            let mut output = vec![0.0; conv.sliding.output_len(conv.outputs)];
            let pooling = Pooling { pool: Pool::Mean { counts_padding: false }, channels: conv.inputs, sliding: conv.sliding };
            if is_pooling {
                pooling.forward(&expected, &mut output).unwrap();
                stages.push(Stage::Pooling(pooling));
            } else {
                prepared(plan, weights).run(&expected, Output::new(&mut output, conv.outputs, &case.epilogue())).unwrap();
                stages.push(Stage::Convolution(prepared(plan, weights), case.epilogue()));
            }
            expected = output;
        }
        let mut got = vec![f32::NAN; expected.len()];
        depth_first(&stages, &input, &mut got).unwrap();
        prop_assert!(got == expected);
    }
}
