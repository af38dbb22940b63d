//! Operators on sparse arrays.

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    Vec::new()
}
