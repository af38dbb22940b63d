//! Random programs, on the machine and step by step.

use mxide_tensor::{DType, Element, OwnedTensor, Shape, Spec, Tensor};
use proptest::prelude::*;

use super::{Binary, Expr, Program, Step, Unary, select};
use crate::strided::Window;
use crate::testing::{noise, seeded};

const INPUTS: usize = 3;
const UNARY: [Unary; 6] = [Unary::Neg, Unary::Abs, Unary::Relu, Unary::Sign, Unary::Tanh, Unary::Sqrt];
const BINARY: [Binary; 12] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Max, Min, Lt, Ge, Ne, Mod, BitXor, Hypot]
};

/// Each recipe is a kind of step and three earlier values. A program for integers has only their functions.
fn program(recipes: &[[usize; 4]], results: usize, is_for_integers: bool) -> Program {
    let unary = &UNARY[..if is_for_integers { 4 } else { 6 }];
    let binary = &BINARY[..if is_for_integers { 11 } else { 12 }];
    Program::trace(INPUTS, |inputs| {
        let mut values: Vec<Expr> = [&[3.0.into(), (-200.0).into()], inputs].concat();
        for &[kind, a, b, c] in recipes {
            let [a, b, c] = [a % 3, b, c].map(|age| values[values.len() - 1 - age % values.len()]);
            values.push(match kind % 8 {
                0 => select(a, b, c),
                1 | 2 => a.unary(unary[kind / 8 % unary.len()]),
                // Sums of scaled arrays, which have superinstructions.
                5 if kind % 3 == 0 => (b * 3.0).binary(binary[kind / 8 % 2], a),
                5 => a.binary(binary[kind / 8 % 2], inputs[kind % INPUTS] * -2.0),
                3 | 4 => b.binary(binary[kind / 8 % binary.len()], a),
                _ => a.binary(binary[kind / 8 % binary.len()], b),
            });
        }
        (0..results).map(|result| values[values.len() - 1 - 2 * result % values.len()]).collect()
    })
}

/// Every step over whole arrays.
fn step_by_step<T: Element>(
    program: &Program,
    inputs: &[Vec<T>],
    unary: fn(Unary, &[T], &mut [T]),
    binary: fn(Binary, &[T], &[T], &mut [T]),
) -> Vec<Vec<T>> {
    let mut values: Vec<Vec<T>> = Vec::new();
    for &step in program.steps() {
        let mut results = inputs[0].clone();
        match step {
            Step::Input(input) => results.clone_from(&inputs[input]),
            Step::Constant(value) => results.fill(value.get()),
            Step::Unary(function, x) => unary(function, &values[x], &mut results),
            Step::Binary(function, a, b) => binary(function, &values[a], &values[b], &mut results),
            Step::Select(condition, yes, no) => {
                let pick = |at: usize| values[if values[condition][at] == T::default() { no } else { yes }][at];
                results = (0..results.len()).map(pick).collect();
            }
        }
        values.push(results);
    }
    program.result_steps().iter().map(|&step| values[step].clone()).collect()
}

fn check<T: Element>(
    program: &Program,
    shape: &Shape,
    dtypes: [DType; 2],
    unary: fn(Unary, &[T], &mut [T]),
    binary: fn(Binary, &[T], &[T], &mut [T]),
) {
    // The first input is in the first output, the second is whole, and the third is a row or a column that repeats.
    let third: Shape = if shape[0].is_multiple_of(2) { [shape[1]].into() } else { [shape[0], 1].into() };
    let array = |(seed, (shape, dtype)): (usize, (&Shape, DType))| {
        let values: Vec<_> = noise::<f64>(shape.size(), seed as u32).iter().map(|x| (x * 200.0).round()).collect();
        OwnedTensor::converted(Tensor::of(shape, &values), dtype).unwrap()
    };
    let arrays: Vec<_> =
        [(shape, dtypes[0]), (shape, dtypes[0]), (&third, dtypes[1])].into_iter().enumerate().map(array).collect();
    let whole = |array: &OwnedTensor| {
        let mut values = vec![T::default(); shape.size()];
        Window::broadcast(&array.spec.shape, shape).read(&array.view().cast::<T>().unwrap(), 0, &mut values);
        values
    };
    let expected = step_by_step(program, &arrays.iter().map(whole).collect::<Vec<_>>(), unary, binary);

    let output = |result: usize| OwnedTensor::converted(arrays[0].view(), dtypes[result % 2]).unwrap();
    let mut outputs: Vec<_> = (0..expected.len()).map(output).collect();
    let spec = Spec::new(shape, dtypes[0]);
    let inputs = [Tensor { held_by: Some(0), ..Tensor::new(&spec, &[]) }, arrays[1].view(), arrays[2].view()];
    program.evaluate(&inputs, &mut outputs.iter_mut().map(OwnedTensor::view_mut).collect::<Vec<_>>()).unwrap();
    for (got, expected) in outputs.iter().zip(expected) {
        let expected = OwnedTensor::converted(Tensor::of(shape, &expected), got.spec.dtype).unwrap();
        let [got, expected] = [got, &expected].map(|tensor| tensor.view().cast::<f64>().unwrap());
        assert!(got.iter().zip(&*expected).all(|(a, b)| a == b || (a.is_nan() && b.is_nan())), "{program:?}");
    }
}

proptest! {
    #![proptest_config(seeded(400))]
    #[test]
    fn the_machine_computes_what_the_steps_do(
        recipes in prop::collection::vec([0..96usize, 0..96usize, 0..96usize, 0..96usize], 0..14),
        results in 1..4usize,
        rows in prop_oneof![1..4usize, 20..60usize],
        columns in 1..150usize,
        [first, second] in prop::array::uniform2(prop::sample::select(vec![DType::U8, DType::I8, DType::Bool, DType::I32])),
    ) {
        let shape = Shape::from([rows, columns]);
        let of_floats = program(&recipes, results, false);
        check::<f32>(&of_floats, &shape, [DType::F32; 2], Unary::on_floats, Binary::on_floats);
        check::<f64>(&of_floats, &shape, [DType::F64, first], Unary::on_floats, Binary::on_floats);
        let of_integers = program(&recipes, results, true);
        for dtypes in [[first; 2], [first, second]] {
            check::<i64>(&of_integers, &shape, dtypes, Unary::on_integers, Binary::on_integers);
        }
    }
}

#[test]
fn masks_and_sums_of_bytes_are_computed_in_bytes() {
    let lane = |expression: fn([Expr; 2]) -> Expr, input, output| {
        Program::new(expression).narrowest_integer(&[input; 2], &[output])
    };
    assert_eq!(lane(|[a, b]| a + b, DType::U8, DType::U8), DType::U8);
    assert_eq!(lane(|[a, b]| a.ne(0.0) * b.ne(0.0), DType::Bool, DType::Bool), DType::U8);
    assert_eq!(lane(|[a, b]| a.gt(b), DType::I8, DType::Bool), DType::I8);
    assert_eq!(lane(|[a, b]| (a + b).gt(7.0), DType::U8, DType::U8), DType::I32);
    assert_eq!(lane(|[a, b]| a * b, DType::I32, DType::I32), DType::I32);
    assert_eq!(lane(|[a, b]| a * b, DType::I32, DType::I64), DType::I64);
}
