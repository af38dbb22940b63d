//! Optimizers' parameters, which mean the same wherever they appear and so are described once.

use mxide_graph::params::{Field, Params};
use mxide_graph::prelude::*;

/// Declares structs as `params!` does, for [`define`] to describe.
macro_rules! settings {
    ($(struct $name:ident {
        $($(#[ignored = $reason:literal])? $field:ident: $type:ty $(= $default:expr)?),+ $(,)?
    })+) => {$(
        mxide_graph::params! {
            struct $name { $(#[doc = ""] $(#[ignored = $reason])? $field: $type $(= $default)?),+ }
        }
    )+};
}

pub(crate) use settings;

fn description(name: &str) -> Option<&'static str> {
    Some(match name {
        "lr" => "The learning rate.",
        "wd" => "The weight decay.",
        "wd_lh" => "A weight decay that bypasses the momentum.",
        "eta" => "A factor on the whole step.",
        "lrs" | "learning_rates" => "Each weight's learning rate.",
        "wds" => "Each weight's decay.",
        "etas" => "A factor on each weight's whole step.",
        "rescale_grad" => "A factor on the gradient.",
        "clip_gradient" | "clip_grad" => "The greatest magnitude of a gradient's elements; no limit if negative.",
        "clip_weights" => "The greatest magnitude of a weight's elements; no limit if negative.",
        "lazy_update" => "Skip the rows that a sparse gradient lacks.",
        "momentum" | "gamma2" => "The share of the last step that carries over.",
        "beta1" => "The decay of the gradient's running mean.",
        "beta2" => "The decay of the squared gradient's running mean.",
        "gamma1" => "The decay of the running means.",
        "epsilon" | "eps" | "beta" => "Keeps the divisor away from 0.",
        "lamda1" => "The strength of L1 regularisation.",
        "t" => "The number of this step, from 1.",
        "step_count" => "The number of this step for each weight, from 1.",
        "bias_correction" => "Make up for the running means having started at 0.",
        "lower_bound" => "The least value taken for a weight's norm; no limit if negative.",
        "upper_bound" => "The greatest value taken for a weight's norm; no limit if negative.",
        "num_weights" | "num_tensors" => "The number of weights.",
        "num_arrays" => "The number of inputs.",
        "init_output" => "Start from 1, rather than from what the given output holds.",
        _ => return None,
    })
}

/// As [`OpDef::new`], for parameters from [`settings!`].
pub fn define<P: Params, O: Operator>(
    names: &'static str,
    summary: &'static str,
    inputs: &'static [&'static str],
    build: impl Fn(P) -> O + Send + Sync + 'static,
) -> OpDef {
    OpDef::new(names, summary, inputs, build).counted_by("").listed_as(|arguments| describe(arguments))
}

pub fn describe(arguments: &mut [Field]) {
    arguments.iter_mut().for_each(|field| field.description = description(field.name).unwrap_or(field.description));
}

/// Checks a parameter that counts arrays.
pub fn check_count(count: i32) -> Result<()> {
    const MOST: i32 = 1 << 16;
    ensure!((1..=MOST).contains(&count), "the number of arrays must be from 1 to {MOST}, not {count}");
    Ok(())
}
