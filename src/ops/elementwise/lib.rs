//! Operators that are an expression applied to each element.
//!
//! A row of these tables is the whole operator: its CPU loop, its gradients of every order, its part in a fused chain
//! and its CUDA source all come from the one expression.

mod binary;
mod copy;
mod parametric;
mod round;
mod sparsity;
mod unary;

pub use binary::{ScalarExpression, ScalarParams, binary_row, broadcast_inputs};
use mxide_graph::OpDef;
pub use parametric::Clip;
pub use unary::unary_row;

pub fn operators() -> Vec<OpDef> {
    [unary::operators(), binary::operators(), parametric::operators(), copy::operators(), vec![round::def()]]
        .into_iter()
        .flatten()
        .collect()
}
