//! What an operator takes and gives, which is all that a symbol knows of it.

use mxide_tensor::{Result, bail};

use super::{DTypes, Names, Shapes};
use crate::Symbol;

/// The defaults describe an operator with one output, whose arrays all have one shape and one type.
pub trait Signature {
    /// Checks the parameters by themselves.
    fn check(&self) -> Result<()> {
        Ok(())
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

    /// How many of the symbols that it is composed with are bodies, such as a loop's, rather than inputs.
    fn subgraph_count(&self) -> usize {
        0
    }

    fn set_subgraphs(&mut self, _subgraphs: &[Symbol]) -> Result<()> {
        Ok(())
    }
}

/// An operator without rules, since whoever adds it to a graph gives its outputs.
pub trait GivenOutputs {}

impl<T: GivenOutputs> Signature for T {
    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        bail!("it has no shape rule, and serves only inside a plan")
    }

    fn dtypes(&self, _: &mut DTypes) -> Result<()> {
        bail!("it has no type rule, and serves only inside a plan")
    }
}

/// An operator is its own signature, unless it wraps another and implements this to borrow that one's.
pub trait Signed {
    fn signature(&self) -> &dyn Signature;

    /// `None` for a signature that is borrowed, which then takes no subgraphs.
    fn signature_mut(&mut self) -> Option<&mut dyn Signature> {
        None
    }
}

impl<T: Signature> Signed for T {
    fn signature(&self) -> &dyn Signature {
        self
    }

    fn signature_mut(&mut self) -> Option<&mut dyn Signature> {
        Some(self)
    }
}
