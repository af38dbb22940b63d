//! Puts the families of operators together.

mod release_1_6;

use mxide_graph::{Attrs, Op, OpDef, Registry, Vocabulary};
pub use mxide_ops_tensor::resolve_view;
pub use release_1_6::UNLISTED;

const VOCABULARY: Vocabulary = Vocabulary {
    copy: || Op::named("_copy", &[]),
    product: || Op::named("elemwise_mul", &[]),
    reshape: |shape| Op::named("Reshape", &[("shape", shape)]),
    rows: |rows| Op::named("slice_axis", &[("axis", &0), ("begin", &rows.start), ("end", &rows.end)]),
    call: |symbol| Op::with_subgraphs(Registry::global().find("_CachedOp")?, Attrs::new(), vec![symbol.clone()]),
};

pub fn operators() -> Vec<OpDef> {
    let families = [
        mxide_ops_elementwise::operators(),
        mxide_ops_tensor::operators(),
        mxide_ops_nn::operators(),
        mxide_ops_random::operators(),
        mxide_ops_optimizer::operators(),
        mxide_ops_linalg::operators(),
        mxide_ops_loss::operators(),
        mxide_ops_sequence::operators(),
        mxide_ops_vision::operators(),
        mxide_ops_image::operators(),
        mxide_ops_control::operators(),
        mxide_ops_sparse::operators(),
        mxide_ops_quantized::operators(),
        mxide_ops_contrib::operators(),
        mxide_ops_detection::operators(),
        mxide_ops_numpy::operators(),
        release_1_6::operators(),
    ];
    families.into_iter().flatten().collect()
}

/// A registry of these operators, with the fusions that the families contribute.
pub fn registry(operators: Vec<OpDef>) -> Registry {
    let fusions = [mxide_ops_nn::fusions(), mxide_ops_quantized::fusions()];
    Registry::new(operators, fusions.into_iter().flatten().collect(), VOCABULARY)
}
