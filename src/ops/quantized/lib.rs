//! Eight-bit layers, and the fused layers that the original saves.

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    Vec::new()
}
