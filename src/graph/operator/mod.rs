//! What an operator is. `docs/operators.md` shows how to write one.

mod driver;
mod facts;
mod instance;
mod kernel;
mod names;
mod registry;
mod signature;
mod sparse;

use std::any::Any;

pub use driver::run;
pub use facts::{DTypes, Fact, Facts, Shapes};
pub use instance::{CallLayouts, CompiledCall, Op};
pub use kernel::{Context, Dynamic, Kernel, Operands};
use mxide_kernels::expression::Program;
use mxide_tensor::{Result, Spec};
pub use names::Names;
pub use registry::{OpDef, Registry, Vocabulary};
pub use signature::{GivenOutputs, Signature, Signed};
pub use sparse::{Formats, Operand, Outcome, SparseCall, SparseKernel, Stored};

use crate::{Backward, Graph, Value, Values};

/// An operator with its parameters.
pub trait Operator: Signed + Any + Send + Sync {
    fn compute(&self) -> Compute<'_>;

    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// Adds the nodes that compute the inputs' gradients. An input that it does not set has a gradient of zero.
    fn gradient(&self, backward: &mut Backward) -> Result<()> {
        backward.by_definition()
    }

    /// How it works on inputs of these formats. Without a kernel, it gets dense copies.
    fn sparse(&self, _inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(None)
    }

    /// What takes the place of its expression where the first output holds integers, if they differ.
    fn integer_expression(&self) -> Option<&Program> {
        None
    }

    /// A cheaper operator for when nothing is trained or differentiated. It has only the visible outputs.
    fn for_inference(&self) -> Option<Op> {
        None
    }

    /// For an operator that has state: a quicker way to its first output once it has run, which changes no state.
    fn recompute(&self, _graph: &mut Graph, _inputs: &[Value], _outputs: &[Value]) -> Result<Option<Value>> {
        Ok(None)
    }

    fn nhwc_twin(&self, _inputs: &[Spec]) -> Option<NhwcTwin> {
        None
    }

    /// Whether it is a layer that sums in f32, and takes this input in any type of float. Its output may have any too.
    fn sums_in_f32(&self, _input: usize) -> bool {
        false
    }

    /// For a kernel that computes each sample apart from the others. Views and expressions need none.
    fn batch_twin(&self, _inputs: &[Spec], _outputs: &[Spec], _parts: usize) -> Option<BatchTwin> {
        None
    }
}

/// How an operator's outputs come about. The first three have a gradient by definition.
#[derive(Clone, Copy)]
pub enum Compute<'a> {
    /// Its one output is the bytes of its first input, so it costs nothing in a graph.
    View,
    /// Elementwise, with a result for each output and then for each mutated input.
    Expression(&'a Program),
    Composite(&'a dyn Expand),
    Kernel(&'a dyn Kernel),
    Dynamic(&'a dyn Dynamic),
    /// By [`Operator::sparse`], whatever the inputs' formats.
    Sparse,
    /// By this program over arrays, which may wait, loop or call back. Arrays, and so its type, are the runtime's.
    Opaque(&'a dyn Any),
    /// It has happened already. Autograd keeps it for its gradient.
    Recorded,
}

/// A definition in simpler operators.
pub trait Expand {
    /// Adds the nodes that compute the outputs.
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values>;
}

/// What an operator does besides computing dense outputs from its inputs.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// It uses [`Context::with_random`].
    pub is_random: bool,
    /// It starts a gradient of its own, even where its outputs receive none.
    pub is_loss: bool,
    /// Its gradient changes some state, so it is computed even where the outputs receive none, as behind `BlockGrad`.
    pub has_stateful_gradient: bool,
    /// It may give a sparse array though its inputs are dense.
    pub makes_sparse: bool,
    /// Its gradient has an operator that makes sparse arrays.
    pub has_sparse_gradient: bool,
}

impl Traits {
    const NONE: Self = Self {
        is_random: false,
        is_loss: false,
        has_stateful_gradient: false,
        makes_sparse: false,
        has_sparse_gradient: false,
    };
    pub const RANDOM: Self = Self { is_random: true, ..Self::NONE };
    pub const LOSS: Self = Self { is_loss: true, ..Self::NONE };
}

impl Default for Traits {
    fn default() -> Self {
        Self::NONE
    }
}

/// The twin of an operator for images whose channel axis has moved from second to last.
pub struct NhwcTwin {
    pub op: Op,
    /// How many of the first inputs are images. So is the first output, with those of its shape that follow it.
    pub images: usize,
}

/// The twin of an operator for one part of a batch. It gives that part of the first axis of each output.
pub struct BatchTwin {
    /// `None` if the operator itself will do, as one that reads its sizes from its arrays does.
    pub op: Option<Op>,
    /// The inputs of which it reads that same part. It reads all of the others.
    pub batched: Vec<usize>,
}

impl BatchTwin {
    /// The operator itself, with so many batched inputs before the others.
    pub fn same(batched: usize) -> Self {
        Self { op: None, batched: (0..batched).collect() }
    }

    /// As [`same`](Self::same), for an operator that mixes the elements along one axis.
    pub fn unless_along(axis: usize, batched: usize) -> Option<Self> {
        (axis > 0).then(|| Self::same(batched))
    }
}
