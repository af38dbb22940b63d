//! The fusions of neural-network layers.

mod attention;
mod layer;
mod norm;
mod packed;
mod separable;
mod tail;

use mxide_graph::fusion::Fusion;

pub fn fusions() -> Vec<Fusion> {
    let files = [attention::fusions, layer::fusions, norm::fusions, tail::fusions, packed::fusions, separable::fusions];
    files.iter().flat_map(|fusions| fusions()).collect()
}
