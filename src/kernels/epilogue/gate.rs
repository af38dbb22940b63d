//! Activations that are made of straight lines, such as ReLU6, hard sigmoid and hard swish.

use mxide_tensor::Float;

use crate::expression::{Binary, Program, Step, Unary};
use crate::vector::Vector;

/// `scale * clamp(slope * x + shift, low, high)`, and perhaps that times `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate<T> {
    slope: T,
    shift: T,
    low: T,
    high: T,
    scale: T,
    multiplies_input: bool,
}

impl Gate<f32> {
    const INPUT: Self = Self {
        slope: 1.0,
        shift: 0.0,
        low: f32::NEG_INFINITY,
        high: f32::INFINITY,
        scale: 1.0,
        multiplies_input: false,
    };

    /// The gate that a program of one input computes, if it is one.
    pub fn of(program: &Program) -> Option<Self> {
        let steps = program.steps();
        let mut gates: Vec<Option<Self>> = Vec::new();
        for &step in steps {
            let constant = |step: usize| match steps[step] {
                Step::Constant(value) => Some(value.get::<f32>()).filter(|value| !value.is_nan()),
                _ => None,
            };
            let with_constant = |function, gate: usize, other| gates[gate]?.then(function, constant(other)?);
            let times_input = |gate: usize, other: usize| {
                let gate = gates[gate].filter(|gate| !gate.multiplies_input && gates[other] == Some(Self::INPUT))?;
                Some(Self { multiplies_input: true, ..gate })
            };
            let gate = match step {
                Step::Input(_) => Some(Self::INPUT),
                Step::Unary(Unary::Relu, x) => gates[x].and_then(|gate| gate.then(Binary::Max, 0.0)),
                Step::Binary(Binary::Mul, a, b) => with_constant(Binary::Mul, a, b)
                    .or_else(|| with_constant(Binary::Mul, b, a))
                    .or_else(|| times_input(a, b))
                    .or_else(|| times_input(b, a)),
                Step::Binary(function, a, b) => with_constant(function, a, b),
                _ => None,
            };
            gates.push(gate);
        }
        gates.pop()?
    }

    /// This gate, followed by one more operation. Nothing is reordered, so the rounding stays as it was.
    fn then(self, function: Binary, constant: f32) -> Option<Self> {
        let is_unscaled = self.scale == 1.0 && !self.multiplies_input;
        let is_line = is_unscaled && (self.low, self.high) == (Self::INPUT.low, Self::INPUT.high);
        let factor = if function == Binary::Div { constant.recip() } else { constant };
        match function {
            Binary::Mul | Binary::Div if !factor.is_normal() => None,
            Binary::Mul | Binary::Div if self == Self::INPUT => Some(Self { slope: factor, ..self }),
            Binary::Mul | Binary::Div if self.scale == 1.0 => Some(Self { scale: factor, ..self }),
            Binary::Add if is_line && self.shift == 0.0 => Some(Self { shift: constant, ..self }),
            Binary::Max if is_unscaled && constant <= self.high => Some(Self { low: self.low.max(constant), ..self }),
            Binary::Min if is_unscaled && constant >= self.low => Some(Self { high: self.high.min(constant), ..self }),
            _ => None,
        }
    }

    /// Its bounds, if it does no more than clamp.
    pub fn as_clamp(&self) -> Option<(f32, f32)> {
        (*self == Self { low: self.low, high: self.high, ..Self::INPUT }).then_some((self.low, self.high))
    }
}

impl<T: Float> Gate<T> {
    #[inline(always)]
    pub(crate) fn apply<V: Vector<T>>(&self, x: V) -> V {
        let line = x.mul(V::splat(self.slope)).add(V::splat(self.shift));
        let gate = line.clamp(V::splat(self.low), V::splat(self.high)).mul(V::splat(self.scale));
        if self.multiplies_input { gate.mul(x) } else { gate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expression::{Expr, MOST_MAPPED};

    #[test]
    fn a_gate_computes_what_its_expression_does() {
        let expressions: [fn([Expr; 1]) -> Expr; 4] = [
            |[x]| x.relu().min(6.0),
            |[x]| x * ((x + 3.0).max(0.0).min(6.0) / 6.0),
            |[x]| (x * 0.2 + 0.5).min(1.0).max(0.0),
            |[x]| (x + 3.0).relu().min(6.0) * x / 6.0,
        ];
        for program in expressions.map(Program::new) {
            let points = [-4.0, -1.0, 0.7, 9.0];
            let [mut values, mut expected] = [[0.0; MOST_MAPPED]; 2];
            values[..4].copy_from_slice(&points);
            program.map_tile(&values, &mut expected, 4);
            let got = Gate::of(&program).unwrap().apply(points);
            assert!(got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-6), "{got:?}");
        }
    }

    #[test]
    fn other_expressions_are_no_gates() {
        let expressions: [fn([Expr; 1]) -> Expr; 4] =
            [|[x]| x.relu() + 1.0, |[x]| x * x * x, |[x]| (x * x).min(1.0), |[x]| x.min(0.0).max(1.0)];
        assert_eq!(expressions.map(|expression| Gate::of(&Program::new(expression))), [None; 4]);
    }
}
