//! Neural-network layers, and the fusions that inference plans apply to them.

mod activation;
mod fully_connected;

use mxide_graph::{OpDef, Pass};

pub fn operators() -> Vec<OpDef> {
    [activation::operators(), fully_connected::operators()].into_iter().flatten().collect()
}

pub fn inference_passes() -> Vec<Pass> {
    Vec::new()
}
