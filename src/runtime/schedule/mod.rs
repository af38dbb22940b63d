//! The one way to run a symbol: as a list of steps, each of which is one call of an operator.
//!
//! A node that calls back, waits, loops, is sparse or learns its shape from data is *opaque*, and is a step of its own.
//! The nodes between those, as far as they are on one device, are a *segment*, which is compiled into a plan. Most
//! symbols are a single segment. Autograd records the steps like any other calls, so there is one backward pass too.

mod cut;
mod memory;
mod moving;
mod run;
mod segment;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use mxide_graph::{Inferred, NodeRange, Topology};
use mxide_tensor::{Device, Format, Result, Spec};
pub use run::Run;
use rustc_hash::{FxHashMap, FxHashSet};
use segment::Segment;
pub use watch::{LayerTimes, Monitor, Visit, Watch};

use crate::compiled::{Compiled, Provenance, Verdicts};
use crate::sparse;

/// What a schedule depends on of one of the symbol's variables.
#[derive(Clone, PartialEq)]
pub struct Input {
    pub spec: Spec,
    pub format: Format,
    pub has_sparse_gradient: bool,
}

/// A symbol, and all that follows from its inputs.
pub struct Typed {
    pub topology: Arc<Topology>,
    pub inputs: Vec<Input>,
    pub inferred: Inferred,
    /// For each value.
    pub formats: Vec<Format>,
    /// For each node. Without them, a step runs where its first input is.
    pub devices: Option<Vec<Device>>,
    pub numpy: bool,
    pub(crate) verdicts: Arc<Verdicts>,
}

impl Typed {
    pub fn new(topology: Arc<Topology>, inputs: Vec<Input>, devices: Option<Vec<Device>>, numpy: bool) -> Result<Self> {
        let specs: Vec<_> = inputs.iter().map(|input| input.spec.clone()).collect();
        let inferred = topology.infer_specs(&specs, numpy)?;
        let formats: Vec<_> = inputs.iter().map(|input| input.format).collect();
        let formats = sparse::value_formats(&topology, &inferred, &formats)?;
        Ok(Self { topology, inputs, inferred, formats, devices, numpy, verdicts: Arc::default() })
    }

    fn device_of(&self, node: usize) -> Option<Device> {
        self.devices.as_ref().and_then(|devices| devices.get(node).copied())
    }
}

/// How much one step may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Grain {
    Segments,
    /// Every node is opaque, for those who watch each value.
    Nodes,
}

/// A place for an array during a run. The variables come first, and then each step's outputs.
type Register = usize;

pub struct Schedule {
    typed: Arc<Typed>,
    steps: Vec<Step>,
    outputs: Vec<Register>,
    is_whole: bool,
    /// Whether the nodes are on several devices, so that values must follow them.
    is_spread: bool,
}

struct Step {
    nodes: Range<usize>,
    /// `None` for an opaque node.
    segment: Option<Segment>,
    inputs: Vec<Register>,
    outputs: Range<Register>,
    /// The symbol's values that those outputs are.
    values: Vec<usize>,
    /// The registers that no later step reads.
    released: Vec<Register>,
}

/// Whether no output is a variable, and none repeats.
fn are_outputs_new_arrays(topology: &Topology) -> bool {
    let mut taken: FxHashSet<_> = topology.variables.iter().map(|variable| variable.value).collect();
    topology.outputs.iter().all(|&output| taken.insert(output))
}

impl Schedule {
    /// `provenance` serves if the whole symbol is one segment.
    pub fn new(typed: Arc<Typed>, grain: Grain, provenance: Option<Provenance>) -> Result<Self> {
        let topology = &typed.topology;
        let pieces = cut::into_pieces(&typed, grain);
        let is_spread = typed.devices.as_ref().is_some_and(|devices| devices.iter().any(|&other| other != devices[0]));
        let is_dense = typed.inputs.iter().all(|input| !input.format.is_sparse());
        let is_one_segment = matches!(&pieces[..], [cut::Piece::Segment(_)]);
        let is_whole = is_one_segment && is_dense && are_outputs_new_arrays(topology);
        let mut schedule = Self { typed: typed.clone(), steps: Vec::new(), outputs: Vec::new(), is_whole, is_spread };

        let variables = topology.variables.iter().enumerate();
        let mut registers: FxHashMap<_, _> = variables.map(|(register, variable)| (variable.value, register)).collect();
        if is_whole {
            let whole = NodeRange::whole(topology);
            let segment = Segment::new(&typed, whole.clone(), provenance)?;
            schedule.outputs = schedule.add_step(&whole, Some(segment), &registers).collect();
            return Ok(schedule);
        }
        for piece in pieces {
            let (part, segment) = match piece {
                cut::Piece::Opaque(part) => (part, None),
                cut::Piece::Segment(part) => (part.clone(), Some(Segment::new(&typed, part, None)?)),
            };
            let outputs = schedule.add_step(&part, segment, &registers);
            registers.extend(part.outputs.into_iter().zip(outputs));
        }
        schedule.outputs = topology.outputs.iter().map(|output| registers[output]).collect();
        schedule.release_after_last_use();
        Ok(schedule)
    }

    fn register_count(&self) -> usize {
        self.steps.last().map_or(self.typed.inputs.len(), |step| step.outputs.end)
    }

    /// Returns the registers of its outputs.
    fn add_step(
        &mut self,
        part: &NodeRange,
        segment: Option<Segment>,
        registers: &FxHashMap<usize, Register>,
    ) -> Range<Register> {
        let first = self.register_count();
        let outputs = first..first + part.outputs.len();
        let inputs = part.inputs.iter().map(|input| registers[input]).collect();
        let nodes = part.nodes.clone();
        let values = part.outputs.clone();
        self.steps.push(Step { nodes, segment, inputs, outputs: outputs.clone(), values, released: Vec::new() });
        outputs
    }

    fn release_after_last_use(&mut self) {
        let mut is_needed_later = vec![false; self.register_count()];
        self.outputs.iter().for_each(|&output| is_needed_later[output] = true);
        for step in self.steps.iter_mut().rev() {
            for register in step.inputs.iter().copied().chain(step.outputs.clone()) {
                if !is_needed_later[register] {
                    step.released.push(register);
                    is_needed_later[register] = true;
                }
            }
        }
    }

    pub fn typed(&self) -> &Arc<Typed> {
        &self.typed
    }

    pub fn is_one_step(&self) -> bool {
        self.is_whole
    }

    /// The plans of the whole symbol, if it is one segment.
    pub fn whole(&self) -> Option<&Compiled> {
        self.steps.first().filter(|_| self.is_whole)?.segment.as_ref()?.foreseen()
    }
}
