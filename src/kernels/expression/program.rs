//! A traced expression.

use std::sync::OnceLock;

use mxide_tensor::{DType, Scalar};
use smallvec::SmallVec;

use super::bytecode::Bytecode;
use super::expr::record;
use super::{Binary, Expr, Unary, select};

/// One value of a program. Arguments are the indices of earlier steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Input(usize),
    Constant(Scalar),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    Select(usize, usize, usize),
}

impl Step {
    pub(super) fn operands(mut self) -> SmallVec<[usize; 3]> {
        self.arguments().into_iter().map(|operand| *operand).collect()
    }

    pub(super) fn arguments(&mut self) -> SmallVec<[&mut usize; 3]> {
        match self {
            Self::Input(_) | Self::Constant(_) => SmallVec::new(),
            Self::Unary(_, x) => SmallVec::from_iter([x]),
            Self::Binary(_, a, b) => SmallVec::from_iter([a, b]),
            Self::Select(condition, yes, no) => SmallVec::from_iter([condition, yes, no]),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub(super) input_count: usize,
    pub(super) steps: Vec<Step>,
    pub(super) results: Vec<usize>,
    bytecode: OnceLock<Bytecode>,
}

impl Program {
    /// Traces an expression with one result: `Program::new(|[a, b]| a * b + 1.0)`.
    pub fn new<const N: usize>(expression: impl FnOnce([Expr; N]) -> Expr) -> Self {
        Self::trace(N, |inputs| vec![expression(std::array::from_fn(|index| inputs[index]))])
    }

    /// Traces an expression with any number of inputs and results.
    pub fn trace(input_count: usize, expression: impl FnOnce(&[Expr]) -> Vec<Expr>) -> Self {
        let (results, steps) =
            record(|| expression(&(0..input_count).map(|index| Expr::new(Step::Input(index))).collect::<Vec<_>>()));
        let results = results.iter().map(|result| result.0).collect();
        let mut program = Self { input_count, steps, results, bytecode: OnceLock::new() };
        program.drop_unused_steps();
        program
    }

    pub fn input_count(&self) -> usize {
        self.input_count
    }

    pub fn result_count(&self) -> usize {
        self.results.len()
    }

    /// Its steps, none of them unused. With one result, the last step is it.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn result_steps(&self) -> &[usize] {
        &self.results
    }

    /// The type to compute in, for inputs and results of these types.
    pub fn computed_in(&self, mut dtypes: impl Iterator<Item = DType> + Clone) -> DType {
        match dtypes.clone().any(DType::is_float) {
            false if self.is_exact_on_integers() => DType::I64,
            true if !dtypes.any(|dtype| matches!(dtype, DType::F64 | DType::I32 | DType::I64)) => DType::F32,
            _ => DType::F64,
        }
    }

    pub fn reads(&self, input: usize) -> bool {
        self.steps.contains(&Step::Input(input))
    }

    /// The results for other inputs, inside another trace.
    pub fn apply(&self, inputs: &[Expr]) -> Vec<Expr> {
        let values = self.replay(inputs, &[]);
        self.results.iter().map(|&step| values[step]).collect()
    }

    /// One step as a function of an earlier one, unless it also depends on the inputs in another way.
    pub fn between(&self, from: usize, to: usize) -> Option<Self> {
        let part = Self::trace(1 + self.input_count, |operands| {
            let (argument, mut inputs) = (operands[0], operands[1..].to_vec());
            if let Step::Input(input) = self.steps[from] {
                inputs[input] = argument;
            }
            vec![self.replay_with(&inputs, |index| (index == from).then_some(argument))[to]]
        });
        let (part, read) = part.without_unread_inputs();
        (read == [0]).then_some(part)
    }

    /// Whether its one result is its one input.
    pub fn is_identity(&self) -> bool {
        self.steps == [Step::Input(0)]
    }

    /// Whether the two compute their first results by the same steps, in whatever order those are listed.
    pub fn is_like(&self, other: &Self) -> bool {
        // Short programs only, since a step that is read twice is compared twice.
        self.steps.len() == other.steps.len() && self.has_like_step(self.results[0], other, other.results[0])
    }

    fn has_like_step(&self, ours: usize, other: &Self, theirs: usize) -> bool {
        let [mut ours, mut theirs] = [self.steps[ours], other.steps[theirs]];
        let arguments =
            [&mut ours, &mut theirs].map(|step| Vec::from_iter(step.arguments().into_iter().map(std::mem::take)));
        ours == theirs && arguments[0].iter().zip(&arguments[1]).all(|(&a, &b)| self.has_like_step(a, other, b))
    }

    /// The value of every step. Computed results are taken from `known_results` if that is not empty.
    pub(super) fn replay(&self, inputs: &[Expr], known_results: &[Expr]) -> Vec<Expr> {
        let known = |index| self.results.iter().zip(known_results).find(|known| *known.0 == index);
        self.replay_with(inputs, |index| known(index).map(|known| *known.1))
    }

    fn replay_with(&self, inputs: &[Expr], known: impl Fn(usize) -> Option<Expr>) -> Vec<Expr> {
        let mut values: Vec<Expr> = Vec::with_capacity(self.steps.len());
        for (index, &step) in self.steps.iter().enumerate() {
            values.push(match (step, known(index)) {
                (Step::Input(input), _) => inputs[input],
                (Step::Constant(value), _) => value.into(),
                (_, Some(known)) => known,
                (Step::Unary(function, x), _) => values[x].unary(function),
                (Step::Binary(function, a, b), _) => values[a].binary(function, values[b]),
                (Step::Select(condition, yes, no), _) => select(values[condition], values[yes], values[no]),
            });
        }
        values
    }

    /// The same program without the inputs that it does not read, and the indices of those that remain.
    pub fn without_unread_inputs(mut self) -> (Self, Vec<usize>) {
        let mut kept = Vec::new();
        for step in &mut self.steps {
            if let Step::Input(input) = step {
                kept.push(std::mem::replace(input, kept.len()));
            }
        }
        self.input_count = kept.len();
        self.bytecode.take();
        (self, kept)
    }

    /// Whether integer arithmetic gives the right answer for integer inputs.
    fn is_exact_on_integers(&self) -> bool {
        self.steps.iter().all(|step| match *step {
            Step::Input(_) | Step::Select(..) => true,
            Step::Constant(value) => matches!(value, Scalar::Integer(_)),
            Step::Unary(function, _) => function.is_exact_on_integers(),
            Step::Binary(function, ..) => function.is_exact_on_integers(),
        })
    }

    fn drop_unused_steps(&mut self) {
        let mut is_used = vec![false; self.steps.len()];
        self.results.iter().for_each(|&result| is_used[result] = true);
        for (index, step) in self.steps.iter_mut().enumerate().rev() {
            if is_used[index] {
                step.arguments().into_iter().for_each(|argument| is_used[*argument] = true);
            }
        }
        let mut moved_to = Vec::with_capacity(is_used.len());
        for (mut step, is_used) in std::mem::take(&mut self.steps).into_iter().zip(is_used) {
            moved_to.push(self.steps.len());
            if is_used {
                step.arguments().into_iter().for_each(|argument| *argument = moved_to[*argument]);
                self.steps.push(step);
            }
        }
        self.results.iter_mut().for_each(|result| *result = moved_to[*result]);
    }

    /// Most programs are only joined to others, or differentiated, so they are compiled when they first run.
    pub(super) fn bytecode(&self) -> &Bytecode {
        self.bytecode.get_or_init(|| Bytecode::compile(self.input_count, &self.steps, &self.results))
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        (self.input_count, &self.steps, &self.results) == (other.input_count, &other.steps, &other.results)
    }
}
