//! The distributions that a [`Sampler`] draws from.

use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;

use super::sampler::Domain::{NotNegative, Positive, Probability, Real};
use super::sampler::Method::{FromNormal, FromUniform, Gamma};
use super::sampler::{Family, Sampler};

/// Standard exponential noise. A draw of exactly 0 counts as half the least other one, so the result is finite.
fn exponential(uniform: Expr) -> Expr {
    -uniform.max(0.5f64.powi(33)).ln()
}

fn logistic(uniform: Expr) -> Expr {
    -exponential(uniform) - (1.0 - uniform).ln()
}

/// An operator with a field for each parameter of its family, then `size`, `ctx` and `dtype`, of which those marked
/// `UNLISTED` are accepted without being listed.
macro_rules! sampler {
    (
        $name:literal, $summary:literal, $method:expr, has_gradient: $has_gradient:literal, is_batch: $is_batch:literal,
        ctx $(=> $ctx_text:expr)?, dtype $(=> $dtype_text:expr)?;
        $(#[doc = $doc:literal] $field:ident: $domain:ident $(= $default:expr)?,)+
    ) => {{
        params! {
            struct Given {
                $(
                    #[doc = $doc]
                    /// None takes it from an input.
                    $field: Option<f32> $(= $default)?,
                )+
                /// The shape of the samples.
                size: Option<Dims> = None,
                /// The result's device, such as cpu(0). Only imperative calls use it.
                #[ignored = "the runtime reads it, to place the result"]
                ctx: String = "cpu".into() $(=> $ctx_text)?,
                /// The result's type.
                dtype: TypeIn<{ types::FLOATS }> = TypeIn(DType::F32) $(=> $dtype_text)?,
            }
        }
        let parameters = &[$((stringify!($field), $domain)),+];
        let family = Family { parameters, method: $method, has_gradient: $has_gradient };
        OpDef::new($name, $summary, &INPUTS[..parameters.len()], move |given: Given| Sampler {
            family,
            numbers: vec![$(given.$field),+],
            size: given.size,
            is_batch: $is_batch,
            dtype: given.dtype.0,
        })
    }};
}

const INPUTS: &[&str] = &["input1", "input2"];

params! {
    struct Bernoulli {
        /// The probability of a 1. None takes it from logit or from the input.
        prob: Option<f32>,
        /// The logarithm of the odds of a 1.
        logit: Option<f32>,
        /// The shape of the samples.
        size: Option<Dims> = None,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = "cpu".into(),
        /// The result's type.
        dtype: TypeIn<{ types::FLOATS | types::of(&[DType::Bool, DType::I32, DType::U8]) }> = TypeIn(DType::F32),
        /// Whether the input holds logits rather than probabilities.
        is_logit: bool,
    }
}

fn bernoulli(given: Bernoulli) -> Sampler {
    let family = if given.prob.is_none() && (given.logit.is_some() || given.is_logit) {
        Family { parameters: &[("logit", Real)], method: FromUniform(|u, p| p[0].gt(logistic(u))), has_gradient: false }
    } else {
        Family { parameters: &[("prob", Probability)], method: FromUniform(|u, p| p[0].gt(u)), has_gradient: false }
    };
    let numbers = vec![given.prob.or(given.logit)];
    Sampler { family, numbers, size: given.size, is_batch: false, dtype: given.dtype.0 }
}

pub fn operators() -> Vec<OpDef> {
    let uniform = FromUniform(|u, p| p[0] + u * (p[1] - p[0]));
    let normal = FromNormal(|z, p| p[0] + z * p[1]);
    vec![
        OpDef::new("_npi_bernoulli", "Samples that are 1 or 0.", &INPUTS[..1], bernoulli),
        sampler! {
            "_npi_uniform", "Samples of a uniform distribution.", uniform,
            has_gradient: false, is_batch: false, ctx, dtype;
            /// The lower bound.
            low: Real,
            /// The upper bound.
            high: Real,
        },
        sampler! {
            "_npi_uniform_n", "Samples of uniform distributions, with size before the parameters' shape.", uniform,
            has_gradient: false, is_batch: true, ctx, dtype;
            /// The lower bound.
            low: Real,
            /// The upper bound.
            high: Real,
        },
        sampler! {
            "_npi_normal", "Samples of a normal distribution.", normal,
            has_gradient: true, is_batch: false, ctx, dtype;
            /// The mean.
            loc: Real,
            /// The standard deviation.
            scale: NotNegative,
        },
        sampler! {
            "_npi_normal_n", "Samples of normal distributions, with size before the parameters' shape.", normal,
            has_gradient: true, is_batch: true, ctx, dtype;
            /// The mean.
            loc: Real,
            /// The standard deviation.
            scale: NotNegative,
        },
        sampler! {
            "_npi_gamma", "Samples of a gamma distribution.", Gamma,
            has_gradient: false, is_batch: false, ctx, dtype;
            /// The shape parameter.
            shape: Positive,
            /// The scale.
            scale: Positive,
        },
        sampler! {
            "_npi_logistic", "Samples of a logistic distribution.", FromUniform(|u, p| p[0] + logistic(u) * p[1]),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The mean.
            loc: Real,
            /// The scale.
            scale: NotNegative,
        },
        sampler! {
            "_npi_gumbel", "Samples of a Gumbel distribution.", FromUniform(|u, p| p[0] - exponential(u).ln() * p[1]),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The mode.
            loc: Real,
            /// The scale.
            scale: NotNegative,
        },
        sampler! {
            "_npi_exponential", "Samples of an exponential distribution.", FromUniform(|u, p| exponential(u) * p[0]),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The mean.
            scale: NotNegative = Some(1.0),
        },
        sampler! {
            "_npi_rayleigh", "Samples of a Rayleigh distribution.",
            FromUniform(|u, p| (2.0 * exponential(u)).sqrt() * p[0]),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The mode.
            scale: NotNegative = Some(1.0),
        },
        sampler! {
            "_npi_pareto", "Samples of a Lomax distribution.", FromUniform(|u, p| (exponential(u) / p[0]).exp_m1()),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The shape parameter.
            a: Positive = None,
        },
        sampler! {
            "_npi_weibull", "Samples of a Weibull distribution.", FromUniform(|u, p| exponential(u).pow(1.0 / p[0])),
            has_gradient: true, is_batch: false, ctx, dtype => UNLISTED;
            /// The shape parameter.
            a: Positive = None,
        },
        sampler! {
            "_npi_powerd", "Samples from 0 to 1 with a density of a * x^(a - 1).",
            FromUniform(|u, p| (1.0 - u).pow(1.0 / p[0])),
            has_gradient: false, is_batch: false, ctx => UNLISTED, dtype => UNLISTED;
            /// The shape parameter.
            a: Positive = None,
        },
    ]
}
