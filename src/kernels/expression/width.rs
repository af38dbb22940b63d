//! Finds the narrowest type in which a program of integers gives what it would in 64 bits.

use std::ops::RangeInclusive;

use mxide_tensor::DType;

use super::{Binary, Program, Step, Unary};

type Bounds = RangeInclusive<i64>;

fn bounds_of(dtype: DType) -> Bounds {
    match dtype {
        DType::Bool => 0..=1,
        DType::U8 => 0..=u8::MAX.into(),
        DType::I8 => i8::MIN.into()..=i8::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

fn spanning(values: [i64; 4]) -> Bounds {
    values.into_iter().fold(i64::MAX, i64::min)..=values.into_iter().fold(i64::MIN, i64::max)
}

/// Whether a step's low bits follow from its operands' low bits alone, so that those may have wrapped around.
fn is_modular(step: Step) -> bool {
    use Binary::{Add, BitAnd, BitOr, BitXor, Mul, Sub};
    matches!(step, Step::Unary(Unary::Neg, _) | Step::Binary(Add | Sub | Mul | BitAnd | BitOr | BitXor, ..))
}

/// Of a binary function's values, for operands of at most 32 bits.
fn binary_bounds(function: Binary, a: &Bounds, b: &Bounds) -> Bounds {
    let corners = |of: fn(i64, i64) -> i64| {
        spanning([
            of(*a.start(), *b.start()),
            of(*a.start(), *b.end()),
            of(*a.end(), *b.start()),
            of(*a.end(), *b.end()),
        ])
    };
    let is_natural = *a.start() >= 0 && *b.start() >= 0;
    match function {
        Binary::Add => corners(|a, b| a + b),
        Binary::Sub => corners(|a, b| a - b),
        Binary::Mul => corners(|a, b| a * b),
        Binary::Max => corners(i64::max),
        Binary::Min => corners(i64::min),
        Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le | Binary::Gt | Binary::Ge => 0..=1,
        Binary::Div if is_natural => 0..=*a.end(),
        Binary::Mod => spanning([0, 0, *b.start(), *b.end()]),
        Binary::BitAnd | Binary::BitOr | Binary::BitXor if is_natural => {
            0..=(a.end().max(b.end()).cast_unsigned() + 1).next_power_of_two().cast_signed() - 1
        }
        _ => bounds_of(DType::I64),
    }
}

impl Program {
    pub(super) fn narrowest_integer(&self, inputs: &[DType], outputs: &[DType]) -> DType {
        let suffices = |&lane: &DType| self.is_exact_in(lane, inputs, outputs);
        [DType::U8, DType::I8, DType::I32].into_iter().find(suffices).unwrap_or(DType::I64)
    }

    fn is_exact_in(&self, lane: DType, inputs: &[DType], outputs: &[DType]) -> bool {
        let room = bounds_of(lane);
        // For each step, its bounds if they fit in the lane. Otherwise only its low bits are right.
        let mut exact: Vec<Option<Bounds>> = Vec::with_capacity(self.steps.len());
        for &step in &self.steps {
            let needs_exact = match step {
                Step::Select(condition, ..) => [condition][..].into(),
                _ if is_modular(step) => Default::default(),
                _ => step.operands(),
            };
            if needs_exact.iter().any(|&operand| exact[operand].is_none()) {
                return false;
            }
            let of_both = |a: usize, b: usize| exact[a].as_ref().zip(exact[b].as_ref());
            let bounds = match step {
                Step::Input(input) => Some(bounds_of(inputs[input])),
                Step::Constant(value) => Some(value.get()..=value.get()),
                Step::Unary(Unary::Neg | Unary::Abs, x) => {
                    exact[x].as_ref().map(|x| spanning([*x.start(), *x.end(), -x.start(), -x.end()]))
                }
                // The others keep a value's sign, and do not make it larger.
                Step::Unary(_, x) => exact[x].as_ref().map(|x| spanning([0, 0, *x.start(), *x.end()])),
                Step::Binary(function, a, b) => of_both(a, b).map(|(a, b)| binary_bounds(function, a, b)),
                Step::Select(_, yes, no) => {
                    of_both(yes, no).map(|(yes, no)| spanning([*yes.start(), *yes.end(), *no.start(), *no.end()]))
                }
            };
            exact.push(bounds.filter(|bounds| room.contains(bounds.start()) && room.contains(bounds.end())));
        }
        let keeps_only_low_bits = |output: DType| output != DType::Bool && output.size() <= lane.size();
        self.results
            .iter()
            .zip(outputs)
            .all(|(&result, &output)| exact[result].is_some() || keeps_only_low_bits(output))
    }
}
