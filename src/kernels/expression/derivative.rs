//! Differentiates programs.

use super::{Expr, Program, Step, select};

/// A product in which a derivative of exactly 0 wins even over infinity.
fn chain(derivative: Expr, factor: Expr) -> Expr {
    if derivative.is(0) || factor.is(0) { 0.0.into() } else { derivative * factor }
}

fn total(a: Expr, b: Expr) -> Expr {
    match (a.is(0), b.is(0)) {
        (true, _) => b,
        (_, true) => a,
        _ => a + b,
    }
}

impl Program {
    /// The gradient by one input, or `None` if no result depends smoothly on it.
    ///
    /// The new program's inputs are this one's inputs, then its results, then the gradient of each result.
    pub fn gradient(&self, input: usize) -> Option<Self> {
        let mut is_zero = false;
        let program = Self::trace(self.input_count + 2 * self.results.len(), |operands| {
            let (inputs, rest) = operands.split_at(self.input_count);
            let (results, gradients) = rest.split_at(self.results.len());
            let derivatives = self.derivatives(&self.replay(inputs, results), input);
            let terms =
                self.results.iter().zip(gradients).map(|(&result, &gradient)| chain(derivatives[result], gradient));
            let sum = terms.fold(0.0.into(), total);
            is_zero = sum.is(0);
            vec![sum]
        });
        (!is_zero).then_some(program)
    }

    /// Each step's derivative by an input. Going forwards lets a `select` discard the derivative of the side not taken.
    fn derivatives(&self, values: &[Expr], input: usize) -> Vec<Expr> {
        let mut derivatives: Vec<Expr> = Vec::with_capacity(values.len());
        for (&step, &value) in self.steps.iter().zip(values) {
            derivatives.push(match step {
                Step::Input(index) => f64::from(index == input).into(),
                Step::Constant(_) => 0.0.into(),
                Step::Unary(function, x) => chain(function.derivatives([values[x]], value)[0], derivatives[x]),
                Step::Binary(function, a, b) => {
                    let [by_a, by_b] = function.derivatives([values[a], values[b]], value);
                    total(chain(by_a, derivatives[a]), chain(by_b, derivatives[b]))
                }
                Step::Select(condition, yes, no) => select(values[condition], derivatives[yes], derivatives[no]),
            });
        }
        derivatives
    }
}
