//! A symbol that is called like an operator, as Gluon's hybridized blocks are.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use mxide_graph::{Lru, Registry, Symbol, Topology};
use mxide_tensor::{Result, ensure, lock};
use rustc_hash::FxHashSet;

use crate::compiled::{Provenance, Verdicts};
use crate::imperative::Outputs;
use crate::schedule::{Grain, Input, Run, Schedule, Typed, Watch};
use crate::{Mode, Monitor, NDArray, autograd};

/// Schedules are kept for this many combinations of inputs.
const MOST_SHAPES: usize = 64;

/// All that a schedule depends on.
#[derive(PartialEq)]
struct CacheKey {
    inputs: Vec<Input>,
    numpy: bool,
    grain: Grain,
}

pub struct CachedOp {
    topology: Arc<Topology>,
    provenance: Provenance,
    /// Whether autograd sees each node, so that a backward pass from one output leaves the others' inputs alone.
    is_inlined: bool,
    schedules: Lru<CacheKey, Arc<Schedule>, MOST_SHAPES>,
    /// All its schedules share them, or each new shape would be compared with f32 again.
    verdicts: Arc<Verdicts>,
    monitor: Mutex<Option<Monitor>>,
}

impl CachedOp {
    /// With more operators than `inline_limit`, it is one node of a recorded computation.
    pub fn new(symbol: &Symbol, inline_limit: usize) -> Result<Self> {
        let mut cached = Self::for_body(symbol)?;
        let Topology { nodes, variables, outputs, .. } = &*cached.topology;
        // An output that repeats is a copy, which counts as an operator.
        let copies = outputs.len() - FxHashSet::from_iter(outputs).len();
        let operator_count = nodes.len() - variables.len() + copies;
        if operator_count <= inline_limit {
            cached.is_inlined = true;
        } else {
            let symbol = symbol.clone();
            cached.provenance = Arc::new(move |name, inputs| {
                Ok(Symbol::applying(&(Registry::global().vocabulary.call)(&symbol)?, name, inputs))
            });
        }
        Ok(cached)
    }

    /// For the body of a loop or a branch. It is differentiated as a whole, but a recorded symbol shows its nodes.
    pub fn for_body(symbol: &Symbol) -> Result<Self> {
        let topology = Topology::new(symbol)?;
        topology.check_composed()?;
        let symbol = symbol.clone();
        let provenance: Provenance = Arc::new(move |_, inputs| {
            let mut nodes = symbol.deep_copy()?;
            nodes.compose("", inputs, &[])?;
            Ok(nodes)
        });
        Ok(Self {
            topology: topology.into(),
            provenance,
            is_inlined: false,
            schedules: Lru::default(),
            verdicts: Arc::default(),
            monitor: Mutex::default(),
        })
    }

    /// Has its procedures keep their state from call to call, as an executor's do.
    pub fn keep_states(&mut self) -> Result<()> {
        self.schedules = Lru::default();
        crate::procedure::keep_states(Arc::get_mut(&mut self.topology).expect("only schedules share it"))
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn set_monitor(&self, monitor: Option<Monitor>) {
        *lock(&self.monitor) = monitor;
    }

    fn schedule(&self, mode: Mode, inputs: &[&NDArray], grain: Grain) -> Result<Arc<Schedule>> {
        let describe = |input: &&NDArray| {
            let array = input.array()?;
            let has_sparse_gradient = mode.is_recording && autograd::gradient_format(input).is_sparse();
            Ok(Input { spec: array.spec().clone(), format: array.format(), has_sparse_gradient })
        };
        let inputs = inputs.iter().map(describe).collect::<Result<_>>()?;
        self.schedules.get_or_make(CacheKey { inputs, numpy: mode.numpy, grain }, |key| {
            let typed = Typed::new(self.topology.clone(), key.inputs.clone(), None, key.numpy)?;
            let typed = Typed { verdicts: self.verdicts.clone(), ..typed };
            Schedule::new(typed.into(), grain, Some(self.provenance.clone())).map(Arc::new)
        })
    }

    /// Takes an array for each of the symbol's inputs; see [`invoke`](crate::invoke) for `given`.
    pub fn invoke(&self, mode: Mode, inputs: &[&NDArray], given: &[&NDArray]) -> Result<Outputs> {
        let input_count = self.topology.variables.len();
        let output_count = self.topology.outputs.len();
        // Ruby's binding matches the counts in brackets.
        ensure!(
            inputs.len() == input_count,
            "CachedOp was given another number of inputs than it takes ({} vs. {input_count})",
            inputs.len()
        );
        ensure!([0, output_count].contains(&given.len()), "CachedOp has {output_count} outputs, not {}", given.len());
        let monitor = lock(&self.monitor).clone();
        // A node that reads nothing from the graph must not be recorded, or its inputs would join that.
        let has_constant = || inputs.iter().any(|input| !autograd::is_any_in_graph(&[input]));
        let is_recorded_apart = mode.is_recording && self.is_inlined && (output_count > 1 || has_constant());
        let shows_nodes = monitor.is_some() || is_recorded_apart;
        let schedule = self.schedule(mode, inputs, if shows_nodes { Grain::Nodes } else { Grain::Segments })?;
        let is_one_record = !self.is_inlined && !schedule.is_one_step() && mode.for_inputs(inputs).is_recording;
        if is_one_record {
            // Each step is then recorded, whichever of the inputs it reads.
            inputs.iter().for_each(|input| drop(autograd::join_graph(input)));
        }
        let mut run = Run::new(inputs.iter().copied().map(Cow::Borrowed), Watch::by(monitor));
        let outputs = run.finish(&schedule, mode, given)?;
        if self.is_inlined && mode.is_recording {
            let is_input = |output: &usize| self.topology.variables.iter().any(|variable| variable.value == *output);
            let passed_on = outputs.iter().zip(&self.topology.outputs).filter(|(_, value)| is_input(value));
            passed_on.for_each(|(output, _)| autograd::allow_write(output));
        }
        if is_one_record {
            autograd::end_block(inputs, &outputs)?;
            given.iter().zip(&outputs).for_each(|(given, output)| given.set_origin(autograd::join_graph(output)));
        }
        Ok(outputs)
    }
}
