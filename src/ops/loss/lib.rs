//! Loss layers.

mod cross_entropy;
mod labels;
mod make_loss;
mod regression;
mod softmax_output;
mod sparseness;
mod svm;

use mxide_graph::prelude::*;

choice! {
    /// What a gradient is divided by.
    enum Normalization { Batch = "batch", Null = "null", Valid = "valid" }
}

pub fn operators() -> Vec<OpDef> {
    let single = [
        cross_entropy::SoftmaxCrossEntropy::def(),
        make_loss::MakeLoss::def(),
        softmax_output::SoftmaxOutput::def(),
        sparseness::SparsenessPenalty::def(),
        svm::SvmOutput::def(),
    ];
    single.into_iter().chain(regression::operators()).collect()
}
