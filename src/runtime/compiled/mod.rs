//! The plans for one graph: for inference, and for training with each set of wanted gradients.

mod batch_tiling;
mod single_call;
mod training;

use std::sync::Arc;

pub(crate) use batch_tiling::Tiles;
use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::passes::{arrange, lower, optimize};
use mxide_graph::{Graph, Lru, Op, Symbol};
use mxide_tensor::{Device, Result};
pub use single_call::SingleCall;
pub use training::Training;

use crate::{Plan, profiler};

/// Programs that freeze layers in turn ask for many sets of gradients, but few at a time.
const MOST_TRAINING_PLANS: usize = 4;

/// How a plan shows in the symbol of a recorded computation, given a name for a node and the symbols of its inputs.
pub type Provenance = Arc<dyn Fn(&str, &[Symbol]) -> Result<Symbol> + Send + Sync>;

pub struct Compiled {
    graph: Graph,
    provenance: Provenance,
    /// By whether it is for a GPU, and whether it is profiled.
    inference: Lru<(bool, bool), Op, 3>,
    /// By whether it is for a GPU, and the wanted gradients.
    training: Lru<(bool, Vec<bool>), Op, MOST_TRAINING_PLANS>,
}

impl Compiled {
    pub fn new(graph: Graph, provenance: Provenance) -> Self {
        Self { graph, provenance, inference: Lru::default(), training: Lru::default() }
    }

    /// A [`Plan`] with the graph's inputs and outputs.
    pub fn inference(&self, device: Device) -> Result<Op> {
        // A profile has a time for each layer, which tiles of a batch would hide.
        let is_profiled = !device.is_gpu() && profiler::is_timing();
        self.inference.get_or_make((device.is_gpu(), is_profiled), |_| {
            let (mut graph, target) = (self.graph.clone(), Target { purpose: Purpose::Inference, device });
            arrange(&mut graph, target)?;
            if !device.is_gpu() && !is_profiled {
                batch_tiling::tile(&mut graph, target)?;
            }
            lower(&mut graph, target)?;
            Ok(Op::internal("", Plan::new(graph)?))
        })
    }

    /// A [`Training`] for the gradients of the inputs that are `wanted`.
    pub fn training(&self, device: Device, wanted: Vec<bool>) -> Result<Op> {
        self.training.get_or_make((device.is_gpu(), wanted), |(_, wanted)| {
            let mut graph = self.graph.clone();
            optimize(&mut graph, Target { purpose: Purpose::Training, device })?;
            Ok(Op::internal("", Training::new(graph, wanted.clone(), self.provenance.clone())?))
        })
    }
}
