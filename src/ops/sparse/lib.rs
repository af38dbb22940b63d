//! Operators on sparse arrays: the sparse kernels of other families' operators, and those that have no dense form.
//!
//! Which operators keep an array sparse is as in MXNet, since front ends offer fewer methods on sparse arrays.

mod elementwise;
mod graphs;
mod inspect;
mod product;
mod reduce;
mod rows;
mod sampling;
mod settings;

use mxide_graph::builtin::MatMul;
use mxide_graph::prelude::*;
use mxide_graph::{SparseKernel, Stored};
use mxide_tensor::Format;

use crate::settings::setting;

pub fn operators() -> Vec<OpDef> {
    [vec![rows::Retain::def()], inspect::operators(), graphs::operators(), sampling::operators()]
        .into_iter()
        .flatten()
        .collect()
}

/// The sparse kernel of a dense operator.
pub fn kernel_of(op: &Op, inputs: &[Stored]) -> Result<SparseKernel> {
    let kernel = match op.name() {
        "cast_storage" => Some(elementwise::copy(settings::format(op, "stype")?.unwrap_or_default())),
        "dot" => Some(product::dot(op, inputs)?),
        "_matmul" => op.downcast::<MatMul>().and_then(|product| product::gradient(product, inputs)),
        "Embedding" | "_contrib_SparseEmbedding" => rows::embedding(inputs),
        "_accumulate_rows" => rows::embedding_gradient(inputs),
        "take" => rows::take(op, inputs)?,
        "slice" => rows::slice(op, inputs)?,
        "Concat" => rows::concat(op, inputs)?,
        "sum" | "mean" | "_square_sum" | "norm" => reduce::kernel(op, inputs)?,
        "BatchNorm" if op.source().is_some() && setting(op, "fix_gamma", true)? => {
            bail!("fix_gamma=True does not work with sparse arrays")
        }
        _ => elementwise::kernel(op, inputs)?,
    };
    Ok(kernel.unwrap_or(SparseKernel::through_dense(Format::Dense)))
}
