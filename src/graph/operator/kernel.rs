//! Operators that compute with a loop of their own.

use std::sync::Arc;

use mxide_cuda::{Session, View, unsupported};
use mxide_kernels::Precision;
use mxide_kernels::random::Generator;
use mxide_tensor::{DType, Device, Result, Shape, Tensor, TensorMut, bail};

use super::Op;
use crate::random::SharedGenerator;

/// The circumstances that a kernel runs in.
#[derive(Clone)]
pub struct Context {
    pub device: Device,
    pub is_train: bool,
    /// Whether shapes follow NumPy, with scalars and empty dimensions.
    pub numpy: bool,
    /// The lowest precision that the user's choice may take a kernel to.
    pub precision_limit: Precision,
    /// The caller's generator, which an operator with [`Traits::is_random`](super::Traits::is_random) gets when it is scheduled.
    pub random: Option<Arc<SharedGenerator>>,
}

impl Context {
    /// Lends out the generator, to an operator with [`Traits::is_random`](super::Traits::is_random).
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

pub trait Kernel {
    fn operands(&self) -> Operands {
        Operands::Floats
    }

    /// The input that an output starts as a copy of, which is free in place. The kernel must not read that input.
    fn seed(&self, _output: usize) -> Option<usize> {
        None
    }

    /// Writes every element of the outputs, which overlap no input and are not all empty.
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()>;

    /// As [`cpu`](Self::cpu), with every type as it is. Where it is [`unsupported`], the CPU takes over.
    fn gpu(&self, _gpu: &Session, _context: &Context, _inputs: &[View], _outputs: &[View]) -> Result<()> {
        unsupported()
    }

    /// Whether an output is mostly zeros, so that adding it to an array in place costs much less than writing it.
    fn can_add(&self, _output: usize) -> bool {
        false
    }

    /// The operator that adds some of those outputs to arrays. These are its last inputs, and [seed](Self::seed) them.
    fn adding(&self, _is_added: &[bool]) -> Result<Op> {
        bail!("it cannot add its results")
    }

    /// Asks plans to keep its one output while its inputs do not change. Equal keys must mean equal parameters.
    fn cache_key(&self) -> Option<String> {
        None
    }
}

/// A kernel whose outputs' shapes depend on its inputs' values.
pub trait Dynamic: Kernel {
    /// Whether the shapes depend on an input's values. If not, it may come without them, and so stay on its GPU.
    fn is_shaped_by(&self, _input: usize) -> bool {
        true
    }

    fn dynamic_shapes(&self, context: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>>;
}
