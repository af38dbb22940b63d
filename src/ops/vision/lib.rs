//! Layers that resample, crop and normalise images.

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    Vec::new()
}
