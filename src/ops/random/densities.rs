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

/// Of a sample and the parameters. A family with one parameter has it twice.
type LogDensity = fn([Expr; 3]) -> Expr;

/// `x ln y`, which is 0 if both are.
fn x_ln_y(x: Expr, y: Expr) -> Expr {
    select(x.eq(0.0) * y.eq(0.0), 0.0, x * y.ln())
}

fn impossible_if(condition: Expr, log_density: Expr) -> Expr {
    select(condition, f64::NEG_INFINITY, log_density)
}

fn uniform([x, low, high]: [Expr; 3]) -> Expr {
    impossible_if((x.lt(low) + x.gt(high)) * low.le(high), -(high - low).ln())
}

fn normal([x, mean, deviation]: [Expr; 3]) -> Expr {
    let score = (x - mean) / deviation;
    -0.5 * score * score - (deviation * TAU.sqrt()).ln()
}

fn gamma([x, shape, rate]: [Expr; 3]) -> Expr {
    impossible_if(x.lt(0.0), shape * rate.ln() + x_ln_y(shape - 1.0, x) - rate * x - shape.ln_gamma())
}

fn exponential([x, rate, _]: [Expr; 3]) -> Expr {
    impossible_if(x.lt(0.0), rate.ln() - rate * x)
}

fn poisson([x, rate, _]: [Expr; 3]) -> Expr {
    impossible_if(x.lt(0.0), x_ln_y(x, rate) - (x + 1.0).ln_gamma() - rate)
}

fn negative_binomial([x, k, p]: [Expr; 3]) -> Expr {
    let orders = (x + k).ln_gamma() - (x + 1.0).ln_gamma() - k.ln_gamma();
    impossible_if(x.lt(0.0), orders + k * p.ln() + x_ln_y(x, 1.0 - p))
}

fn gamma_poisson([x, mean, dispersion]: [Expr; 3]) -> Expr {
    let mixed = negative_binomial([x, 1.0 / dispersion, 1.0 / (mean * dispersion + 1.0)]);
    select(dispersion.eq(0.0), poisson([x, mean, mean]), mixed)
}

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
        let density = graph.expression([inputs[0], first, last], |operands| self.0.apply(self.1(operands)))?;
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
        density!("uniform", "a uniform distribution", ["low", "high"], of(uniform)),
        density!("normal", "a normal distribution", ["mu", "sigma"], of(normal)),
        density!("gamma", "a gamma distribution whose rate, not scale, is beta", ["alpha", "beta"], of(gamma)),
        density!("exponential", "an exponential distribution", ["lam"], of(exponential)),
        density!("poisson", "a Poisson distribution", ["lam"], of(poisson)),
        density!("negative_binomial", "a negative binomial distribution", ["k", "p"], of(negative_binomial)),
        density!("generalized_negative_binomial", "a gamma-Poisson distribution", ["mu", "alpha"], of(gamma_poisson)),
        density!("dirichlet", "a Dirichlet distribution over the last axis", ["alpha"], Dirichlet),
    ]
}
