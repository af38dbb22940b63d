//! Each family of operators, through the public crate, against answers that were worked out by hand or by plain loops.

use mxide::{Array, DType, Device, Operator, Predictor, Symbol, autograd, load_params, op, save_params};

fn array(shape: &[usize], elements: &[f32]) -> Array {
    Array::from_slice(shape, elements).unwrap()
}

fn wave(shape: &[usize], phase: f32) -> Vec<f32> {
    (0..shape.iter().product()).map(|at: usize| (at as f32 * 0.7 + phase).sin()).collect()
}

#[track_caller]
fn assert_close(got: &Array, expected: &[f32]) {
    let got = got.to_vec::<f32>().unwrap();
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * (1.0 + b.abs());
    assert!(got.len() == expected.len() && got.iter().zip(expected).all(is_close), "{got:?} is not {expected:?}");
}

#[track_caller]
fn check(operator: Operator, inputs: &[(&[usize], &[f32])], expected: &[f32]) {
    let inputs = Vec::from_iter(inputs.iter().map(|(shape, elements)| array(shape, elements)));
    assert_close(&operator.call(&Vec::from_iter(&inputs)).unwrap(), expected);
}

/// The gradient of the sum of the result's sines, for each input, against central differences in f64.
#[track_caller]
fn check_gradient(operator: &Operator, shapes: &[&[usize]]) {
    let values = Vec::from_iter(
        shapes
            .iter()
            .zip(0u8..)
            .map(|(shape, phase)| Vec::from_iter(wave(shape, phase.into()).into_iter().map(f64::from))),
    );
    let arrays = |values: &[Vec<f64>]| {
        Vec::from_iter(shapes.iter().zip(values).map(|(shape, values)| Array::from_slice(shape, values).unwrap()))
    };
    let sines = |inputs: &[Array]| op("sin").call(&[&operator.call(&Vec::from_iter(inputs)).unwrap()]).unwrap();
    let inputs = arrays(&values);
    inputs.iter().for_each(|input| input.attach_grad().unwrap());
    autograd::record(|| sines(&inputs)).backward().unwrap();
    for (index, input) in inputs.iter().enumerate() {
        let moved = |at: usize, step: f64| {
            let mut values = values.clone();
            values[index][at] += step;
            sines(&arrays(&values)).to_vec::<f64>().unwrap().iter().sum::<f64>()
        };
        let expected = (0..values[index].len()).map(|at| ((moved(at, 1e-5) - moved(at, -1e-5)) / 2e-5) as f32);
        assert_close(&input.grad().unwrap(), &Vec::from_iter(expected));
    }
}

#[test]
fn elementwise() {
    let x = wave(&[300], 0.0);
    type Function = fn(f32) -> f32;
    let functions: [(&str, Function); 4] =
        [("expm1", f32::exp_m1), ("tan", f32::tan), ("sinh", f32::sinh), ("arctan", f32::atan)];
    for (name, function) in functions {
        check(op(name), &[(&[300], &x)], &Vec::from_iter(x.iter().map(|&x| function(x))));
        check_gradient(&op(name), &[&[5]]);
    }
    check(op("broadcast_sub"), &[(&[2, 1], &[10., 20.]), (&[1, 2], &[1., 2.])], &[9., 8., 19., 18.]);
}

#[test]
fn tensor() {
    let table: (&[usize], &[f32]) = (&[2, 3], &[1., 2., 3., 4., 5., 6.]);
    check(op("transpose"), &[table], &[1., 4., 2., 5., 3., 6.]);
    check(op("sum").param("axis", 0), &[table], &[5., 7., 9.]);
    check(op("take"), &[table, (&[1], &[1.])], &[4., 5., 6.]);
    check_gradient(&op("dot"), &[&[2, 3], &[3, 4]]);
}

#[test]
fn nn() {
    let (x, w) = (wave(&[2, 9], 0.0), wave(&[3, 2, 3], 1.0));
    let term = |filter: usize, at: usize, tap: usize| x[tap / 3 * 9 + at + tap % 3] * w[filter * 6 + tap];
    let expected =
        Vec::from_iter((0..21).map(|output| (0..6).map(|tap| term(output / 7, output % 7, tap)).sum::<f32>()));
    let convolution = || op("Convolution").param("kernel", "(3,)").param("num_filter", 3).param("no_bias", true);
    check(convolution(), &[(&[1, 2, 9], &x), (&[3, 2, 3], &w)], &expected);
    check_gradient(&convolution(), &[&[1, 2, 9], &[3, 2, 3]]);
    check(op("softmax"), &[(&[2], &[0., 3f32.ln()])], &[0.25, 0.75]);
    check(op("Pooling").param("kernel", "(2,)").param("stride", "(2,)"), &[(&[1, 1, 4], &[1., 5., 3., 2.])], &[5., 3.]);
}

#[test]
fn random() {
    let draws = op("_random_normal").param("loc", 3).param("scale", 2).param("shape", "(40000,)");
    let draws = draws.call(&[]).unwrap().to_vec::<f64>().unwrap();
    let mean = draws.iter().sum::<f64>() / 4e4;
    let variance = draws.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 4e4;
    assert!((mean - 3.0).abs() < 0.05 && (variance - 4.0).abs() < 0.15, "{mean} {variance}");
}

#[test]
fn optimizer() {
    let [weight, gradient, velocity] = [1.0, 2.0, 0.5].map(|value| array(&[1], &[value]));
    let step = op("sgd_mom_update").param("lr", 0.1).param("momentum", 0.8);
    step.call_into(&[&weight, &gradient, &velocity], &[&weight]).unwrap();
    assert_close(&velocity, &[0.2]);
    assert_close(&weight, &[1.2]);
}

#[test]
fn linalg() {
    check(op("_linalg_potrf"), &[(&[2, 2], &[4., 2., 2., 10.])], &[2., 0., 1., 3.]);
    check(op("_linalg_inverse"), &[(&[2, 2], &[1., 2., 3., 4.])], &[-2., 1., 1.5, -0.5]);
    check_gradient(&op("_linalg_det"), &[&[2, 2]]);
}

#[test]
fn loss() {
    let (scores, label) = (array(&[1, 2], &[0., 3f32.ln()]), array(&[1], &[1.]));
    scores.attach_grad().unwrap();
    autograd::record(|| op("SoftmaxOutput").call(&[&scores, &label])).unwrap().backward().unwrap();
    assert_close(&scores.grad().unwrap(), &[0.25, -0.25]);
}

#[test]
fn sequence() {
    let rnn = || op("RNN").param("mode", "rnn_tanh").param("state_size", 1).param("num_layers", 1);
    let first = (2f32 * 0.5 + 0.1 * 3.0 + 0.25).tanh();
    let inputs: [(&[usize], &[f32]); 3] =
        [(&[2, 1, 1], &[0.5, -1.]), (&[4], &[2., 3., 0.25, 0.]), (&[1, 1, 1], &[0.1])];
    check(rnn(), &inputs, &[first, (-2.0 + first * 3.0 + 0.25).tanh()]);
    check_gradient(&rnn(), &[&[3, 2, 1], &[4], &[1, 2, 1]]);
}

#[test]
fn vision() {
    let nearest = op("UpSampling").param("scale", 2).param("sample_type", "nearest").param("num_args", 1);
    check(nearest, &[(&[1, 1, 1, 2], &[1., 2.])], &[1., 1., 2., 2., 1., 1., 2., 2.]);
    check(op("InstanceNorm").param("eps", 0), &[(&[1, 1, 2], &[1., 5.]), (&[1], &[3.]), (&[1], &[1.])], &[-2., 4.]);
    check_gradient(&op("GroupNorm").param("num_groups", 2), &[&[2, 4, 4, 5], &[2], &[2]]);
}

#[test]
fn image() {
    check(op("_image_flip_left_right"), &[(&[1, 2, 3], &[1., 2., 3., 4., 5., 6.])], &[4., 5., 6., 1., 2., 3.]);
    check(op("_image_to_tensor"), &[(&[2, 1, 1], &[51., 255.])], &[0.2, 1.]);
}

#[test]
fn control() {
    let total = op("elemwise_add").symbol("total", &[&Symbol::variable("item"), &Symbol::variable("state")]).unwrap();
    let body = Symbol::group(&[&op("square").symbol("squared", &[&total]).unwrap(), &total]);
    let each = op("_foreach").param("num_args", 3).param("num_outputs", 2).param("num_out_data", 1);
    let each = each.param("in_data_locs", "[0]").param("in_state_locs", "[1]").param("remain_locs", "[]");
    let block = each
        .symbol("loop", &[&body, &Symbol::variable("items"), &Symbol::variable("start")])
        .unwrap()
        .compile()
        .unwrap();
    let outputs = block.call(&[&array(&[3, 1], &[1., 2., 3.]), &array(&[1], &[10.])]).unwrap();
    assert_close(&outputs[0], &[121., 169., 256.]);
    assert_close(&outputs[1], &[16.]);
}

#[test]
fn sparse() {
    let as_sparse =
        |format| op("cast_storage").param("stype", format).call(&[&array(&[2, 2], &[0., 2., 3., 0.])]).unwrap();
    assert_close(&op("dot").call(&[&as_sparse("csr"), &array(&[2, 1], &[10., 100.])]).unwrap(), &[200., 30.]);
    assert_close(
        &op("_sparse_retain").call(&[&as_sparse("row_sparse"), &array(&[1], &[1.])]).unwrap(),
        &[0., 0., 3., 0.],
    );
}

#[test]
fn quantized() {
    let quantize = op("_contrib_quantize_v2").param("out_type", "int8");
    let outputs = quantize.call_for_all(&[&array(&[3], &[127., 0., -20.])]).unwrap();
    assert_eq!(outputs[0].dtype(), DType::I8);
    assert_close(&outputs[0], &[127., 0., -20.]);
    assert_close(&outputs[2], &[127.]);
}

#[test]
fn contrib() {
    check(op("_contrib_divide_no_nan"), &[(&[2], &[6., 1.]), (&[2], &[3., 0.])], &[2., 0.]);
    check(op("_contrib_fft"), &[(&[1, 2], &[3., 1.])], &[4., 0., 2., 0.]);
}

#[test]
fn detection() {
    check(op("_contrib_box_iou"), &[(&[1, 4], &[0., 0., 2., 2.]), (&[1, 4], &[1., 1., 3., 3.])], &[1. / 7.]);
}

#[test]
fn numpy() {
    check(op("_npi_diff"), &[(&[3], &[1., 4., 9.])], &[3., 5.]);
    check(op("_npi_tril"), &[(&[2, 2], &[1., 2., 3., 4.])], &[1., 0., 3., 4.]);
    check_gradient(&op("_npi_matmul"), &[&[2, 2, 3], &[3, 2]]);
}

#[test]
fn a_saved_checkpoint_is_served() {
    let folder = tempfile::tempdir().unwrap();
    let [json, params] = ["model-symbol.json", "model-0000.params"].map(|name| folder.path().join(name));
    op("FullyConnected")
        .param("num_hidden", 1)
        .symbol("dense", &[&Symbol::variable("data")])
        .unwrap()
        .save(&json)
        .unwrap();
    save_params(&params, &[("arg:dense_weight", &array(&[1, 2], &[2., 3.])), ("arg:dense_bias", &array(&[1], &[1.]))])
        .unwrap();
    assert_eq!(Symbol::load(&json).unwrap().outputs(), ["dense_output"]);
    assert_eq!(load_params(&params).unwrap()["arg:dense_weight"].shape(), [1, 2]);

    let mut predictor = Predictor::load(&json, &params, &[("data", &[1, 2])], Device::CPU).unwrap();
    assert!(predictor.set_input("data", &[1f32]).unwrap_err().to_string().contains("got 1 elements"));
    predictor.set_input("data", &[10f32, 100.]).unwrap();
    assert_close(&predictor.forward().unwrap()[0], &[321.]);
}
