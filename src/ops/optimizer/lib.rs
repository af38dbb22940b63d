//! Optimizer updates.

mod adaptive;
mod descent;
mod gradients;
mod layerwise;
mod laziness;
mod multi;
mod rule;
mod settings;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    [descent::operators(), adaptive::operators(), layerwise::operators(), gradients::operators()]
        .into_iter()
        .flatten()
        .collect()
}
