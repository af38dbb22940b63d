//! Transforms, sketches, and the activations and losses that MXNet lacks.

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    Vec::new()
}
