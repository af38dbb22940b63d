//! The plans for one graph: for inference, and for training with each set of wanted gradients.

mod accuracy;
mod batch_tiling;
mod single_call;
mod training;

use std::sync::Arc;

pub(crate) use accuracy::{AccuracyGuard, Verdict, Verdicts};
pub(crate) use batch_tiling::Tiles;
use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::passes::{arrange, lower, optimize};
use mxide_graph::{Graph, Lru, Op, Symbol};
use mxide_kernels::Precision;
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
    verdict: Arc<Verdict>,
    /// By whether it is for a GPU, and whether it is profiled.
    inference: Lru<(bool, bool), Op, 3>,
    /// By whether it is for a GPU, and the wanted gradients.
    training: Lru<(bool, Vec<bool>), Op, MOST_TRAINING_PLANS>,
}

impl Compiled {
    pub(crate) fn new(graph: Graph, provenance: Provenance, verdict: Arc<Verdict>) -> Self {
        Self { graph, provenance, verdict, inference: Lru::default(), training: Lru::default() }
    }

    /// A [`Plan`] with the graph's inputs and outputs.
    pub fn inference(&self, device: Device) -> Result<Op> {
        // A profile has a time for each layer, which tiles of a batch would hide.
        let is_profiled = !device.is_gpu() && profiler::is_timing();
        self.inference.get_or_make((device.is_gpu(), is_profiled), |_| {
            let target = Target::new(Purpose::Inference, device);
            let may_tile = !device.is_gpu() && !is_profiled;
            let plan = inference_plan(self.graph.clone(), target, may_tile)?;
            if device.is_gpu() || Precision::chosen()? == Precision::Highest {
                return Ok(Op::internal("", plan));
            }
            Ok(Op::internal(
                "",
                plan.guarded_by(AccuracyGuard::new(self.graph.clone(), may_tile, self.verdict.clone())),
            ))
        })
    }

    /// A [`Training`] for the gradients of the inputs that are `wanted`.
    pub fn training(&self, device: Device, wanted: Vec<bool>) -> Result<Op> {
        self.training.get_or_make((device.is_gpu(), wanted), |(_, wanted)| {
            let mut graph = self.graph.clone();
            optimize(&mut graph, Target::new(Purpose::Training, device))?;
            Ok(Op::internal("", Training::new(graph, wanted.clone(), self.provenance.clone())?))
        })
    }
}

fn inference_plan(mut graph: Graph, target: Target, may_tile: bool) -> Result<Plan> {
    arrange(&mut graph, target)?;
    if may_tile {
        batch_tiling::tile(&mut graph, target)?;
    }
    lower(&mut graph, target)?;
    Plan::new(graph)
}
