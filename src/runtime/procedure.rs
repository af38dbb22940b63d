//! Operators that are programs over arrays instead of kernels: control flow, and those written in a front end.

use mxide_graph::prelude::*;
use mxide_graph::{SparseKernel, Stored, Symbol, Topology};

use crate::{Mode, NDArray};

/// It runs on the calling thread, and may wait for arrays. A graph that holds one is run node by node.
pub trait Procedure: Operator {
    /// Gives the outputs, whose specs are passed if they could be inferred. It records what it does if the mode says
    /// so.
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>>;

    /// Has it keep its state from call to call. Otherwise each call starts afresh.
    fn keep_state(&self) {}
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
        op.traits().is_procedure.then(|| op.downcast::<Self>().map(|procedural| &*procedural.0))?
    }
}

impl Operator for Procedural {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn traits(&self) -> Traits {
        Traits { is_procedure: true, makes_sparse: self.0.traits().makes_sparse, ..Traits::default() }
    }

    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.0.mutated_inputs()
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        self.0.initializer(input)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.0.sparse(inputs)
    }

    fn subgraph_count(&self) -> usize {
        self.0.subgraph_count()
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        self.0.set_subgraphs(subgraphs)
    }
}
