//! The plans for one graph: for inference, and for training with each set of wanted gradients.

mod single_call;
mod training;

use std::sync::Arc;

use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::passes::optimize;
use mxide_graph::{Graph, Lru, Op, Symbol};
use mxide_tensor::{Device, Result};
pub use single_call::SingleCall;
pub use training::Training;

use crate::Plan;

/// Programs that freeze layers in turn ask for many sets of gradients, but few at a time.
const MOST_TRAINING_PLANS: usize = 4;

/// How a plan shows in the symbol of a recorded computation, given a name for a node and the symbols of its inputs.
pub type Provenance = Arc<dyn Fn(&str, &[Symbol]) -> Result<Symbol> + Send + Sync>;

pub struct Compiled {
    graph: Graph,
    provenance: Provenance,
    /// Both are kept by whether they are for a GPU.
    inference: Lru<bool, Op, 2>,
    training: Lru<(bool, Vec<bool>), Op, MOST_TRAINING_PLANS>,
}

impl Compiled {
    pub fn new(graph: Graph, provenance: Provenance) -> Self {
        Self { graph, provenance, inference: Lru::default(), training: Lru::default() }
    }

    /// A [`Plan`] with the graph's inputs and outputs.
    pub fn inference(&self, device: Device) -> Result<Op> {
        self.inference.get_or_make(device.is_gpu(), |_| {
            Ok(Op::internal("", Plan::new(self.optimized(Purpose::Inference, device)?)?))
        })
    }

    /// A [`Training`] for the gradients of the inputs that are `wanted`.
    pub fn training(&self, device: Device, wanted: Vec<bool>) -> Result<Op> {
        self.training.get_or_make((device.is_gpu(), wanted), |(_, wanted)| {
            let graph = self.optimized(Purpose::Training, device)?;
            Ok(Op::internal("", Training::new(graph, wanted.clone(), self.provenance.clone())?))
        })
    }

    fn optimized(&self, purpose: Purpose, device: Device) -> Result<Graph> {
        let mut graph = self.graph.clone();
        optimize(&mut graph, Target { purpose, device })?;
        Ok(graph)
    }
}
