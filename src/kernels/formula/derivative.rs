//! Differentiates programs.

use super::{Expr, Program, Step, select};

/// A product in which a slope of exactly 0 wins even over infinity.
fn chain(slope: Expr, factor: Expr) -> Expr {
    if slope.is(0) || factor.is(0) { 0.0.into() } else { slope * factor }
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
            let slopes = self.slopes(&self.replay(inputs, results), input);
            let terms = self.results.iter().zip(gradients).map(|(&result, &gradient)| chain(slopes[result], gradient));
            let sum = terms.fold(0.0.into(), total);
            is_zero = sum.is(0);
            vec![sum]
        });
        (!is_zero).then_some(program)
    }

    /// Each step's derivative by an input. Going forwards lets a `select` discard the slope of the side not taken.
    fn slopes(&self, values: &[Expr], input: usize) -> Vec<Expr> {
        let mut slopes: Vec<Expr> = Vec::with_capacity(values.len());
        for (&step, &value) in self.steps.iter().zip(values) {
            slopes.push(match step {
                Step::Input(index) => f64::from(index == input).into(),
                Step::Constant(_) => 0.0.into(),
                Step::Unary(function, x) => chain(function.slopes([values[x]], value)[0], slopes[x]),
                Step::Binary(function, a, b) => {
                    let [by_a, by_b] = function.slopes([values[a], values[b]], value);
                    total(chain(by_a, slopes[a]), chain(by_b, slopes[b]))
                }
                Step::Select(condition, yes, no) => select(values[condition], slopes[yes], slopes[no]),
            });
        }
        slopes
    }
}
