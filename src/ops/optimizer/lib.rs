//! Optimizer updates.

mod adaptive;
mod descent;
mod multi;
mod rule;
mod settings;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    [descent::operators(), adaptive::operators()].into_iter().flatten().collect()
}
