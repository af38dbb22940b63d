//! The fusions of neural-network layers.

mod attention;
mod banded;
mod cudnn;
mod layer;
mod norm;
mod packed;
mod rectified;
mod tail;

use mxide_graph::fusion::Fusion;

pub fn fusions() -> Vec<Fusion> {
    let files = [
        attention::fusions,
        layer::fusions,
        norm::fusions,
        tail::fusions,
        rectified::fusions,
        packed::fusions,
        cudnn::fusions,
        banded::fusions,
    ];
    files.iter().flat_map(|fusions| fusions()).collect()
}
