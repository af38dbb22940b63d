//! Operators and the graphs that they form.
//!
//! A [`Symbol`] is the graph that users build and save. Binding it to shapes and types gives a [`Graph`], which
//! [`passes`] differentiate and optimise.

pub mod file_kind;
pub mod fusion;
mod lru;
mod operator;
pub mod params;
pub mod passes;
pub mod random;
pub mod sparse;
mod symbol;
mod typed;

pub use lru::Lru;
pub use operator::{
    BatchTwin, CallLayouts, CompiledCall, Compute, Context, DTypes, Dynamic, Expand, Fact, Facts, GivenOutputs, Kernel,
    Names, NhwcTwin, Op, OpDef, Operands, Operator, Registry, Shapes, Signature, Signed, Traits, Vocabulary, run,
};
pub use operator::{Formats, Operand, Outcome, SparseCall, SparseKernel, Stored};
pub use params::Attrs;
pub use symbol::{
    GRADIENT_OPERATOR, Inferred, InputKind, NnvmGraph, StoragePlan, Subgraph, Symbol, Topology, VERSION, Variable,
    infer_leading,
};
pub use typed::{Backward, BackwardKernel, Graph, LayerName, Node, NodeRange, Saved, Value, Values, builtin};

/// Everything that a file of operators usually needs.
pub mod prelude {
    pub use mxide_cuda::{Alignment, Candidates, GpuEpilogue, Session, View, Wanted, unsupported};
    pub use mxide_kernels::expression::{Expr, Program, select};
    pub use mxide_kernels::{parallel, vectorized};
    pub use mxide_tensor::{
        DType, Element, Float, Keep, Number, OwnedTensor, Result, Scalar, Scratch, Shape, Spec, Tensor, TensorMut,
        TryCollect, TryGrow, UNKNOWN, bail, ensure, error, fallible, with_bits, with_float, with_number,
    };

    pub use crate::params::{Bounds, Dims, MaybeDims, Tuple, TypeIn, TypeOrNone, types};
    pub use crate::{
        Backward, BackwardKernel, BatchTwin, Compute, Context, DTypes, Dynamic, Expand, GivenOutputs, Graph, Kernel,
        Names, NhwcTwin, Op, OpDef, Operands, Operator, Saved, Shapes, Signature, Signed, SparseKernel, Stored, Traits,
        Value, Values, choice, operator, params,
    };
}
