//! Neural-network layers, and the fusions that inference plans apply to them.

mod activation;
mod attention;
mod batch_norm;
mod convolution;
mod fully_connected;
mod fusion;
mod layer_norm;
mod pooling;
mod pooling_v1;
mod softmax;
mod softmax_gradient;
mod sync_norm;
mod window;

pub use batch_norm::BatchNorm;
pub use convolution::Convolution;
pub use fully_connected::FullyConnected;
pub use fusion::fusions;
use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let files = [
        activation::operators,
        attention::operators,
        batch_norm::operators,
        convolution::operators,
        fully_connected::operators,
        layer_norm::operators,
        pooling::operators,
        pooling_v1::operators,
        softmax::operators,
        sync_norm::operators,
    ];
    files.iter().flat_map(|operators| operators()).collect()
}
