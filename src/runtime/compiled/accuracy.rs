//! Holds a network to the tolerance of `MXIDE_PRECISION`.
//!
//! Some networks magnify small errors, which no layer can tell by itself. So a few runs are also made in f32, and a
//! network that comes too near its tolerance takes a higher precision from then on.

use std::sync::{Arc, Mutex};

use mxide_graph::fusion::{Purpose, Target};
use mxide_graph::{Context, Graph, Lru};
use mxide_kernels::Precision;
use mxide_tensor::{Device, OwnedTensor, Result, Tensor, TensorMut, lock};
use rustc_hash::FxHashMap;

use super::inference_plan;
use crate::Plan;

/// The part of the tolerance that a compared run may use. The rest is for the inputs that are not compared.
const USABLE: f64 = 0.5;

/// What comparing has found of some nodes. It holds for inputs of every shape.
pub struct Verdict(Mutex<Findings>);

struct Findings {
    limit: Precision,
    runs: u64,
}

impl Verdict {
    /// Counts a run, and returns the limit for it and whether to compare it. The second is compared since the first is
    /// often of zeros, to warm up.
    fn next_run(&self) -> (Precision, bool) {
        let mut findings = lock(&self.0);
        findings.runs += 1;
        let is_power_of_16 = findings.runs.is_power_of_two() && findings.runs.ilog2().is_multiple_of(4);
        (findings.limit, is_power_of_16 || findings.runs == 2)
    }

    fn limit_to(&self, limit: Precision) {
        let mut findings = lock(&self.0);
        findings.limit = findings.limit.min(limit);
    }
}

/// Those of a symbol's segments, by their first nodes.
#[derive(Default)]
pub struct Verdicts(Mutex<FxHashMap<usize, Arc<Verdict>>>);

impl Verdicts {
    pub fn of(&self, first_node: usize) -> Arc<Verdict> {
        let untried = || Arc::new(Verdict(Mutex::new(Findings { limit: Precision::LOWEST, runs: 0 })));
        lock(&self.0).entry(first_node).or_insert_with(untried).clone()
    }
}

pub struct AccuracyGuard {
    /// As the user wrote it.
    graph: Graph,
    may_tile: bool,
    verdict: Arc<Verdict>,
    /// The plan for a limit that is higher than the user's choice.
    raised: Lru<Precision, Arc<Plan>, 1>,
}

impl AccuracyGuard {
    pub fn new(graph: Graph, may_tile: bool, verdict: Arc<Verdict>) -> Self {
        Self { graph, may_tile, verdict, raised: Lru::default() }
    }

    fn compile(&self, precision_limit: Precision) -> Result<Plan> {
        let target = Target { precision_limit, ..Target::new(Purpose::Inference, Device::CPU) };
        inference_plan(self.graph.clone(), target, self.may_tile)
    }

    /// `plan` is the one at the precision that the user chose. It gives the same results each time it runs.
    pub fn run(&self, plan: &Plan, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let chosen = Precision::chosen()?;
        let limited = |precision_limit| Context { precision_limit, ..context.clone() };
        let run_at = |level: Precision, outputs: &mut [TensorMut]| {
            if level == chosen {
                return plan.run_steps(context, inputs, outputs);
            }
            let raised = self.raised.get_or_make(level, |&level| self.compile(level).map(Arc::new))?;
            raised.run_steps(&limited(level), inputs, outputs)
        };
        let (limit, is_compared) = self.verdict.next_run();
        let mut level = chosen.min(limit);
        if !is_compared || level == Precision::Highest {
            return run_at(level, outputs);
        }

        let mut exact = outputs.iter().map(|output| OwnedTensor::new(output.spec())).collect::<Result<Vec<_>>>()?;
        // Without stamps, the weights that this run packs are not kept.
        let unstamped = Vec::from_iter(inputs.iter().map(|&input| Tensor { stamp: None, ..input }));
        let mut targets = Vec::from_iter(exact.iter_mut().map(OwnedTensor::view_mut));
        self.compile(Precision::Highest)?.run_steps(&limited(Precision::Highest), &unstamped, &mut targets)?;
        loop {
            run_at(level, outputs)?;
            let mut largest_error = 0f64;
            for (output, exact) in outputs.iter().zip(&exact) {
                largest_error = largest_error.max(relative_error(output.view(), exact.view())?);
            }
            if largest_error <= USABLE * chosen.tolerance() || level == Precision::Highest {
                return Ok(());
            }
            level = level.raised();
            self.verdict.limit_to(level);
        }
    }
}

/// Over the elements that should be finite. It is infinite if one of those is not.
fn relative_error(got: Tensor, exact: Tensor) -> Result<f64> {
    let (mut errors, mut squares) = (0.0, 0.0);
    for (&got, &exact) in got.cast::<f32>()?.iter().zip(&*exact.cast::<f32>()?).filter(|pair| pair.1.is_finite()) {
        errors += if got.is_finite() { (f64::from(got) - f64::from(exact)).powi(2) } else { f64::INFINITY };
        squares += f64::from(exact).powi(2);
    }
    Ok(if errors == 0.0 { 0.0 } else { (errors / squares).sqrt() })
}
