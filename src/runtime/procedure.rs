//! Operators that are programs over arrays instead of kernels: control flow, and those written in a front end.

use mxide_graph::prelude::*;
use mxide_graph::{SparseKernel, Stored, Topology};
use mxide_tensor::Format;

use crate::{Mode, NDArray};

/// It runs on the calling thread, and may wait for arrays. In a graph it is a step of its own.
pub trait Procedure: Signature + Send + Sync + 'static {
    /// Gives the outputs, whose specs are passed if they could be inferred. It records what it does if the mode says
    /// so.
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>>;

    /// Has it keep its state from call to call. Otherwise each call starts afresh.
    fn keep_state(&self) {}

    /// The first outputs' formats. The rest are dense.
    fn formats(&self, _inputs: &[Stored]) -> Result<Vec<Format>> {
        Ok(Vec::new())
    }

    /// The formats of the first inputs' gradients, for dense gradients of its outputs. The rest are dense.
    fn gradient_formats(&self, _inputs: &[Format], _outputs: &[Format]) -> Result<Vec<Format>> {
        Ok(Vec::new())
    }

    /// See [`Traits::makes_sparse`].
    fn makes_sparse(&self) -> bool {
        false
    }
}

/// Gives a graph procedures of its own, which keep their state from one of its runs to the next.
pub(crate) fn keep_states(topology: &mut Topology) -> Result<()> {
    for op in topology.nodes.iter_mut().flat_map(|node| &mut node.op) {
        *op = op.fresh()?;
        Procedural::of(op).inspect(|procedure| procedure.keep_state());
    }
    Ok(())
}

/// A [`Procedure`] in the form that an [`Op`] holds.
pub struct Procedural(Box<dyn Procedure>);

impl Procedural {
    pub fn new(procedure: impl Procedure) -> Self {
        Self(Box::new(procedure))
    }

    pub(crate) fn of(op: &Op) -> Option<&dyn Procedure> {
        let Compute::Opaque(procedure) = op.compute() else { return None };
        procedure.downcast_ref::<Box<dyn Procedure>>().map(Box::as_ref)
    }
}

impl Signed for Procedural {
    fn signature(&self) -> &dyn Signature {
        &*self.0
    }

    fn signature_mut(&mut self) -> Option<&mut dyn Signature> {
        Some(&mut *self.0)
    }
}

impl Operator for Procedural {
    fn compute(&self) -> Compute<'_> {
        Compute::Opaque(&self.0)
    }

    fn traits(&self) -> Traits {
        Traits { makes_sparse: self.0.makes_sparse(), ..Traits::default() }
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(Some(SparseKernel { formats: self.0.formats(inputs)?, run: None }))
    }
}
