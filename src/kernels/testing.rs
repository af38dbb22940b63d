use std::any::Any;

use mxide_tensor::{DType, Element, Float, OwnedTensor, Tensor};
use proptest::test_runner::{Config, RngSeed};

use crate::epilogue::{Epilogue, Gate, PostOp, Term};
use crate::expression::Program;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Repeatable values in -1..1.
pub fn noise<T: Element>(len: usize, seed: u32) -> Vec<T> {
    let mut generator = rand_mt::Mt::new(seed);
    (0..len).map(|_| T::of_f64(f64::from(generator.next_u32()) / 2f64.powi(31) - 1.0)).collect()
}

#[track_caller]
pub fn assert_close<A: Element, B: Element>(got: &[A], expected: &[B], tolerance: f64) {
    assert_eq!(got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        let (got, expected) = (got.as_f64(), expected.as_f64());
        assert!((got - expected).abs() <= tolerance * (1.0 + expected.abs()), "[{index}] is {got}, not {expected}");
    }
}

/// Some post-ops, chosen by a bit each, with their operands.
pub struct EpilogueCase<T> {
    chosen: u16,
    per_column: [Vec<T>; 2],
    whole: Vec<T>,
    bytes: OwnedTensor,
    function: Program,
    gate: Gate<f32>,
}

impl<T: Float> EpilogueCase<T> {
    pub fn new(chosen: u16, len: usize, columns: usize) -> Self {
        let levels: Vec<_> = noise::<f64>(len, 13).iter().map(|x| x * 100.0).collect();
        Self {
            chosen,
            per_column: [noise(columns, 10), noise(columns, 11)],
            whole: noise(len, 12),
            bytes: OwnedTensor::converted(Tensor::of(&[len].into(), &levels), DType::I8).unwrap(),
            function: Program::new(|[x]| x * x.sigmoid()),
            gate: Gate::of(&Program::new(|[x]| x * (x + 3.0).clamp(0.0, 6.0) / 6.0)).unwrap(),
        }
    }

    pub fn epilogue(&self) -> Epilogue<'_, T> {
        let [first, second] = &self.per_column;
        let mut all = vec![
            PostOp::Scale(first),
            PostOp::Bias(second),
            PostOp::ScaleAndBias(second, first),
            PostOp::Add(&self.whole),
            PostOp::LeakyRelu(first),
            PostOp::Multiply(&self.whole),
            PostOp::Clamp(T::of_f64(-0.5), T::of_f64(4.0)),
        ];
        if let Some(&gate) = (&self.gate as &dyn Any).downcast_ref() {
            all.extend([
                PostOp::Map(&self.function),
                PostOp::AddConverted(Term::new(self.bytes.view(), 0.01)),
                PostOp::Gate(gate),
            ]);
        }
        all.into_iter().enumerate().filter(|(bit, _)| self.chosen >> bit & 1 == 1).map(|(_, post_op)| post_op).collect()
    }

    /// What the epilogue should make of the sums.
    pub fn apply(&self, mut sums: Vec<f64>) -> Vec<f64> {
        for post_op in self.epilogue().post_ops {
            for (at, x) in sums.iter_mut().enumerate() {
                let of_column = |values: &[T]| values[at % values.len()].as_f64();
                *x = match post_op {
                    PostOp::Scale(scales) => *x * of_column(scales),
                    PostOp::Bias(bias) => *x + of_column(bias),
                    PostOp::ScaleAndBias(scales, bias) => *x * of_column(scales) + of_column(bias),
                    PostOp::Add(terms) => *x + terms[at].as_f64(),
                    PostOp::LeakyRelu(slopes) => *x * if *x < 0.0 { of_column(slopes) } else { 1.0 },
                    PostOp::Multiply(factors) => *x * factors[at].as_f64(),
                    PostOp::Clamp(low, high) => x.clamp(low.as_f64(), high.as_f64()),
                    PostOp::Map(_) => *x / (1.0 + (-*x).exp()),
                    PostOp::AddConverted(_) => *x + f64::from(self.bytes.view().data::<i8>()[at]) * 0.01,
                    PostOp::Gate(_) => *x * (*x + 3.0).clamp(0.0, 6.0) / 6.0,
                };
            }
        }
        sums
    }
}
