//! Probability densities, as expressions for their logarithms.

use std::f64::consts::TAU;

use mxide_graph::prelude::*;

use crate::samplers::list_last;

params! {
    struct Scale {
        /// Give the logarithm of the density.
        is_log: bool = false,
    }
}

impl Scale {
    fn apply(&self, log_density: Expr) -> Expr {
        if self.is_log { log_density } else { log_density.exp() }
    }
}

/// The logarithm of a density. A family with one parameter has it twice.
#[derive(Clone, Copy)]
struct LogDensity {
    /// A part that depends on the parameters alone, and so is computed once for all their samples.
    constant: fn([Expr; 2]) -> Expr,
    /// From a sample, the parameters and that part.
    whole: fn([Expr; 4]) -> Expr,
}

impl LogDensity {
    fn of(self, [x, first, last]: [Expr; 3]) -> Expr {
        (self.whole)([x, first, last, (self.constant)([first, last])])
    }
}

/// `x ln y`, which is 0 if both are.
fn x_ln_y(x: Expr, y: Expr) -> Expr {
    select(x.eq(0.0) * y.eq(0.0), 0.0, x * y.ln())
}

fn impossible_if(condition: Expr, log_density: Expr) -> Expr {
    select(condition, f64::NEG_INFINITY, log_density)
}

const UNIFORM: LogDensity = LogDensity {
    constant: |[low, high]| -(high - low).ln(),
    whole: |[x, low, high, constant]| impossible_if((x.lt(low) + x.gt(high)) * low.le(high), constant),
};

const NORMAL: LogDensity = LogDensity {
    constant: |[_, deviation]| -(deviation * TAU.sqrt()).ln(),
    whole: |[x, mean, deviation, constant]| {
        let score = (x - mean) / deviation;
        -0.5 * score * score + constant
    },
};

const GAMMA: LogDensity = LogDensity {
    constant: |[shape, rate]| shape * rate.ln() - shape.ln_gamma(),
    whole: |[x, shape, rate, constant]| impossible_if(x.lt(0.0), x_ln_y(shape - 1.0, x) - rate * x + constant),
};

const EXPONENTIAL: LogDensity = LogDensity {
    constant: |[rate, _]| rate.ln(),
    whole: |[x, rate, _, constant]| impossible_if(x.lt(0.0), constant - rate * x),
};

const POISSON: LogDensity = LogDensity {
    constant: |[rate, _]| -rate,
    whole: |[x, rate, _, constant]| impossible_if(x.lt(0.0), x_ln_y(x, rate) - (x + 1.0).ln_gamma() + constant),
};

const NEGATIVE_BINOMIAL: LogDensity = LogDensity {
    constant: |[k, p]| k * p.ln() - k.ln_gamma(),
    whole: |[x, k, p, constant]| {
        impossible_if(x.lt(0.0), (x + k).ln_gamma() - (x + 1.0).ln_gamma() + constant + x_ln_y(x, 1.0 - p))
    },
};

const GAMMA_POISSON: LogDensity = LogDensity {
    constant: |[mean, dispersion]| 1.0 / (mean * dispersion + 1.0),
    whole: |[x, mean, dispersion, p]| {
        select(dispersion.eq(0.0), POISSON.of([x, mean, mean]), NEGATIVE_BINOMIAL.of([x, 1.0 / dispersion, p]))
    },
};

/// The parameters' axes are the samples' first ones, but for `event_rank` that are their last ones.
fn infer_shapes(shapes: &mut Shapes, event_rank: usize) -> Result<()> {
    shapes.same(1..shapes.input_count(), [])?;
    let Some(samples) = shapes.partial_input(0) else { return Ok(()) };
    ensure!(samples.len() >= event_rank, "a sample must be a vector, but the samples have shape {samples}");
    let (points, event) = samples.split_at(samples.len() - event_rank);
    if let Some(parameter) = shapes.partial_input(1) {
        let fits = (event_rank..=samples.len()).contains(&parameter.len());
        ensure!(fits, "parameters of shape {parameter} do not fit samples of shape {samples}");
        shapes.set_input(1, points[..parameter.len() - event_rank].iter().chain(event).copied().collect::<Shape>())?;
    }
    shapes.set_output(0, Shape::of(if points.is_empty() && event_rank > 0 { &[1] } else { points }))
}

/// Reshapes a parameter so that it broadcasts to the samples.
fn aligned(graph: &mut Graph, parameter: Value, samples: Value, event_rank: usize) -> Result<Value> {
    let mut shape = graph.shape(parameter);
    let (place, missing) = (shape.len() - event_rank, graph.shape(samples).len() - shape.len());
    shape.insert_many(place, std::iter::repeat_n(1, missing));
    graph.reshape(parameter, shape)
}

struct Density(Scale, LogDensity);

impl Signature for Density {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_shapes(shapes, 0)
    }
}

impl Operator for Density {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Density {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let first = aligned(graph, inputs[1], inputs[0], 0)?;
        let last = inputs.get(2).map_or(Ok(first), |&second| aligned(graph, second, inputs[0], 0))?;
        let widened = [first, last].map(|parameter| graph.cast(parameter, graph.dtype(parameter).as_float()));
        let constant = graph.expression(widened, self.1.constant)?;
        let operands = [inputs[0], first, last, constant];
        let density = graph.expression(operands, |operands| self.0.apply((self.1.whole)(operands)))?;
        Ok(density.alone())
    }
}

struct Dirichlet(Scale);

impl Signature for Dirichlet {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_shapes(shapes, 1)
    }
}

impl Operator for Dirichlet {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Dirichlet {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let [x, alpha] = [inputs[0], inputs[1]].map(|input| graph.cast(input, outputs[0].dtype.as_float()));
        let alpha = aligned(graph, alpha, x, 1)?;
        let terms = graph
            .expression([x, alpha], |[x, alpha]| impossible_if(x.lt(0.0), x_ln_y(alpha - 1.0, x) - alpha.ln_gamma()))?;
        let mut total = |value| {
            let shape = graph.shape(value);
            graph.sum_to(value, shape.with(shape.len() - 1, 1))
        };
        let totals = [total(terms)?, total(alpha)?];
        let density = graph.expression(totals, |[terms, alpha]| self.0.apply(terms + alpha.ln_gamma()))?;
        Ok(graph.conform(density, &outputs[0])?.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    macro_rules! density {
        ($name:literal, $title:literal, [$($parameter:literal),+], $build:expr) => {
            OpDef::new(
                concat!("_random_pdf_", $name, " random_pdf_", $name),
                concat!("The density of each sample under ", $title, "."),
                &["sample", $($parameter),+],
                $build,
            )
            .listed_as(list_last::<2>)
        };
    }
    let of = |log_density: LogDensity| move |scale| Density(scale, log_density);
    vec![
        density!("uniform", "a uniform distribution", ["low", "high"], of(UNIFORM)),
        density!("normal", "a normal distribution", ["mu", "sigma"], of(NORMAL)),
        density!("gamma", "a gamma distribution whose rate, not scale, is beta", ["alpha", "beta"], of(GAMMA)),
        density!("exponential", "an exponential distribution", ["lam"], of(EXPONENTIAL)),
        density!("poisson", "a Poisson distribution", ["lam"], of(POISSON)),
        density!("negative_binomial", "a negative binomial distribution", ["k", "p"], of(NEGATIVE_BINOMIAL)),
        density!("generalized_negative_binomial", "a gamma-Poisson distribution", ["mu", "alpha"], of(GAMMA_POISSON)),
        density!("dirichlet", "a Dirichlet distribution over the last axis", ["alpha"], Dirichlet),
    ]
}
