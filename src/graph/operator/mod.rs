//! What an operator is. `docs/operators.md` shows how to write one.

mod driver;
mod facts;
mod instance;
mod names;
mod registry;
mod sparse;

use std::any::Any;
use std::sync::Arc;

pub use driver::run;
pub use facts::{DTypes, Fact, Facts, Shapes};
pub use instance::Op;
use mxide_cuda::{Session, View, unsupported};
use mxide_kernels::formula::Program;
use mxide_kernels::random::Generator;
use mxide_tensor::{DType, Device, Result, Shape, Spec, Tensor, TensorMut, bail};
pub use names::Names;
pub use registry::{OpDef, Pass, Registry};
pub use sparse::{Formats, Operand, Outcome, SparseCall, SparseKernel, Stored, install_sparse_rules};

use crate::random::Source;
use crate::{Backward, Graph, Saved, Symbol, Value, Values};

/// The circumstances that a kernel runs in.
#[derive(Clone)]
pub struct Context {
    pub device: Device,
    pub is_train: bool,
    /// Whether shapes follow NumPy, with scalars and empty dimensions.
    pub numpy: bool,
    /// The caller's generator, which an operator with [`Traits::is_random`] gets when it is scheduled.
    pub random: Option<Arc<Source>>,
}

impl Context {
    /// Lends out the generator, to an operator with [`Traits::is_random`].
    pub fn with_random<R>(&self, draw: impl FnOnce(&mut Generator) -> R) -> R {
        self.random.as_ref().expect("an operator that draws says so in its traits").draw(draw)
    }

    /// What a GPU's draws for one array start from.
    pub fn random_key(&self) -> u64 {
        self.with_random(|generator| generator.serial_stream().next_u64())
    }

    pub fn uniform_on(&self, gpu: &Session, shape: &Shape, dtype: DType) -> View {
        gpu.uniform(self.random_key(), shape, dtype)
    }
}

/// The element types that a kernel is written for. The driver converts each tensor of another type, in and out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operands {
    /// f32 and f64; see [`DType::as_float`](mxide_tensor::DType::as_float).
    #[default]
    Floats,
    /// f32, f64 and i64; see [`DType::as_number`](mxide_tensor::DType::as_number).
    Numbers,
    /// Every type, as it is.
    Any,
}

/// How the driver and the passes must treat an operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub operands: Operands,
    /// Its one output is the bytes of its first input, so it needs no kernel and costs nothing in a graph.
    pub is_view: bool,
    /// It is defined by [`Operator::expand`], and needs neither a kernel nor a gradient.
    pub is_composite: bool,
    /// It uses [`Context::with_random`].
    pub is_random: bool,
    /// It starts a gradient of its own, even where its outputs receive none.
    pub is_loss: bool,
    /// Its gradient changes some state, so it is computed even where the outputs receive none, as behind `BlockGrad`.
    pub has_stateful_gradient: bool,
    /// Its output shapes come from [`Operator::dynamic_shapes`].
    pub is_dynamic: bool,
    /// Partial inference reports no more than its rule says, where programs rely on that.
    pub withholds_partial_shapes: bool,
    /// It is a program over arrays, which the runtime runs outside any plan.
    pub is_procedure: bool,
    /// It may give a sparse array though its inputs are dense.
    pub makes_sparse: bool,
    /// Its gradient has an operator that makes sparse arrays.
    pub has_sparse_gradient: bool,
}

impl Traits {
    pub fn on(operands: Operands) -> Self {
        Self { operands, ..Self::default() }
    }

    pub fn view() -> Self {
        Self { is_view: true, ..Self::on(Operands::Any) }
    }

    pub fn composite() -> Self {
        Self { is_composite: true, ..Self::on(Operands::Any) }
    }
}

/// The twin of an operator for images whose channel axis has moved from second to last.
pub struct ChannelsLast {
    pub op: Op,
    /// How many of the first inputs are images. So is the first output.
    pub images: usize,
}

/// An operator with its parameters. It computes by one of [`cpu`](Self::cpu), [`formula`](Self::formula),
/// [`expand`](Self::expand) and [`Traits::is_view`].
pub trait Operator: Any + Send + Sync {
    /// Checks the parameters by themselves.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// The inputs that these parameters call for.
    fn inputs(&self, declared: Names) -> Names {
        declared
    }

    fn outputs(&self) -> Names {
        Names::of(&["output"])
    }

    /// How many of the last outputs only serve the gradient.
    fn hidden_outputs(&self) -> usize {
        0
    }

    /// The inputs that it writes to. A kernel finds them after its outputs, not among its inputs.
    fn mutated_inputs(&self) -> Vec<usize> {
        Vec::new()
    }

    /// The input that an output starts as a copy of, which is free in place. A kernel must not read that input.
    fn seed(&self, _output: usize) -> Option<usize> {
        None
    }

    /// The `__init__` attribute for a variable that is an input.
    fn initializer(&self, _input: usize) -> Option<&'static str> {
        None
    }

    /// Says what follows from the shapes known so far, in either direction, and refuses those that cannot work.
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same()
    }

    /// The output shapes of an operator with [`Traits::is_dynamic`].
    fn dynamic_shapes(&self, _context: &Context, _inputs: &[Tensor]) -> Result<Vec<Shape>> {
        bail!("the shapes of the outputs cannot be inferred")
    }

    /// Writes every element of the outputs, which overlap no input and are not all empty.
    fn cpu(&self, _context: &Context, _inputs: &[Tensor], _outputs: &mut [TensorMut]) -> Result<()> {
        bail!(NotImplemented: "this operator is not implemented")
    }

    /// As [`cpu`](Self::cpu), with every type as it is. Where it is [`unsupported`], the CPU takes over.
    fn gpu(&self, _gpu: &Session, _context: &Context, _inputs: &[View], _outputs: &[View]) -> Result<()> {
        unsupported()
    }

    /// How it works on inputs of these formats. Dense operators leave that to the sparse family's rules.
    fn sparse(&self, _inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(None)
    }

    /// An elementwise definition, with a result for each output and then for each mutated input.
    fn formula(&self) -> Option<&Program> {
        None
    }

    /// What takes the place of [`formula`](Self::formula) where the first output holds integers, if they differ.
    fn integer_formula(&self) -> Option<&Program> {
        None
    }

    /// Adds the nodes that compute the outputs of an operator with [`Traits::is_composite`].
    fn expand(&self, _graph: &mut Graph, _inputs: &[Value], _outputs: &[Spec]) -> Result<Values> {
        bail!("this operator has no expansion")
    }

    /// Adds the nodes that compute the inputs' gradients. An input that it does not set has a gradient of zero.
    fn gradient(&self, backward: &mut Backward) -> Result<()> {
        backward.by_definition()
    }

    /// The kernel behind [`Backward::by_kernel`]. It writes every element of each gradient that is asked for.
    fn backward(&self, _context: &Context, _saved: &Saved<Tensor>, _gradients: &mut [Option<TensorMut>]) -> Result<()> {
        bail!(NotImplemented: "this operator has no backward kernel")
    }

    fn gpu_backward(&self, _gpu: &Session, _saved: &Saved<View>, _gradients: &[Option<View>]) -> Result<()> {
        unsupported()
    }

    /// A cheaper operator for when nothing is trained or differentiated. It has only the visible outputs.
    fn for_inference(&self) -> Option<Op> {
        None
    }

    /// A cheaper way to add its one output to an array, for an output that is mostly zeros. That operator has the array
    /// as one more input, which it mutates, and an empty output.
    fn for_adding(&self) -> Option<Op> {
        None
    }

    /// Asks plans to keep its one output while its inputs do not change. Equal keys must mean equal parameters.
    fn cache_key(&self) -> Option<String> {
        None
    }

    fn channels_last(&self, _inputs: &[Spec]) -> Option<ChannelsLast> {
        None
    }

    /// How many of the symbols that it is composed with are bodies, such as a loop's, rather than inputs.
    fn subgraph_count(&self) -> usize {
        0
    }

    fn set_subgraphs(&mut self, _subgraphs: &[Symbol]) -> Result<()> {
        Ok(())
    }
}
