//! The fusions of neural-network layers.

mod attention;
mod cpu;
mod cudnn;
mod depth_first;
mod epilogue;
mod layer;
mod rectified;
mod trim;

use mxide_graph::fusion::Fusion;

pub fn fusions() -> Vec<Fusion> {
    let files = [
        attention::fusions,
        layer::fusions,
        epilogue::fusions,
        rectified::fusions,
        cpu::fusions,
        cudnn::fusions,
        depth_first::fusions,
    ];
    files.iter().flat_map(|fusions| fusions()).collect()
}
