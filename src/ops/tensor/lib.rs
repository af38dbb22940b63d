//! Operators that make, reshape, slice, index and reduce arrays.

mod fill;
mod join;
mod reshape;
mod slice;

use mxide_graph::OpDef;
pub use reshape::resolve_reshape;

pub fn operators() -> Vec<OpDef> {
    [fill::operators(), reshape::operators(), slice::operators(), join::operators()].into_iter().flatten().collect()
}
