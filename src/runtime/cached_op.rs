//! A symbol that is called like an operator, as Gluon's hybridized blocks are.

use std::sync::{Arc, Mutex};

use mxide_graph::{Graph, Inferred, Symbol, Topology};
use mxide_tensor::{Result, Spec, ensure, lock};

use crate::compiled::Provenance;
use crate::imperative::{Outputs, deliver};
use crate::interpret::Interpreter;
use crate::{Compiled, Mode, Monitor, NDArray, autograd, invoke, sparse};

/// Plans are kept for this many combinations of input shapes.
const MOST_SHAPES: usize = 64;

struct Specialized {
    inputs: Vec<Spec>,
    numpy: bool,
    inferred: Inferred,
    /// `None` if some shape depends on values, or if an operator is a procedure.
    compiled: Option<Compiled>,
}

pub struct CachedOp {
    topology: Topology,
    provenance: Provenance,
    makes_sparse: bool,
    /// Whether autograd sees each node, so that a backward pass from one output leaves the others' inputs alone.
    is_recorded_by_node: bool,
    /// The most recently used comes first.
    specialized: Mutex<Vec<Arc<Specialized>>>,
    monitor: Mutex<Option<Monitor>>,
}

impl CachedOp {
    /// With more operators than `inline_limit`, it is one node of a recorded computation.
    pub fn new(symbol: &Symbol, inline_limit: usize) -> Result<Self> {
        let mut cached = Self::for_body(symbol)?;
        let is_inlined = cached.topology.nodes.len() - cached.topology.variables.len() <= inline_limit;
        cached.provenance = Some((symbol.clone(), is_inlined));
        cached.is_recorded_by_node = is_inlined && cached.topology.outputs.len() > 1;
        Ok(cached)
    }

    /// For the body of a loop or a branch. It is differentiated as a whole, but a recorded symbol shows its nodes.
    pub fn for_body(symbol: &Symbol) -> Result<Self> {
        let topology = Topology::new(symbol)?;
        topology.check_composed()?;
        Ok(Self {
            provenance: Some((symbol.clone(), true)),
            is_recorded_by_node: false,
            makes_sparse: sparse::makes_sparse(&topology),
            topology,
            specialized: Mutex::default(),
            monitor: Mutex::default(),
        })
    }

    /// Has its procedures keep their state from call to call, as an executor's do.
    pub fn keep_states(&mut self) -> Result<()> {
        crate::procedure::keep_states(&mut self.topology)
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn set_monitor(&self, monitor: Option<Monitor>) {
        *lock(&self.monitor) = monitor;
    }

    fn specialize(&self, inputs: Vec<Spec>, numpy: bool) -> Result<Arc<Specialized>> {
        let is_it = |known: &&Arc<Specialized>| known.inputs == inputs && known.numpy == numpy;
        // Inference may call back into a front end, so it runs without the lock.
        let known = lock(&self.specialized).iter().find(is_it).cloned();
        let found = match known {
            Some(known) => known,
            None => {
                let inferred = self.topology.infer_specs(&inputs, numpy)?;
                let graph = Graph::from_topology(&self.topology, &inferred, numpy)?;
                Arc::new(Specialized {
                    inputs,
                    numpy,
                    inferred,
                    compiled: graph.map(|graph| Compiled::new(graph, self.provenance.clone())),
                })
            }
        };
        let mut all = lock(&self.specialized);
        all.retain(|known| !Arc::ptr_eq(known, &found));
        all.insert(0, found.clone());
        all.truncate(MOST_SHAPES);
        Ok(found)
    }

    /// Takes an array for each of the symbol's inputs; see [`invoke`] for `given`.
    pub fn invoke(&self, mode: Mode, inputs: &[&NDArray], given: &[&NDArray]) -> Result<Outputs> {
        let (input_count, output_count) = (self.topology.variables.len(), self.topology.outputs.len());
        // Ruby's binding matches the counts in brackets.
        let count = inputs.len();
        ensure!(
            count == input_count,
            "CachedOp was given another number of inputs than it takes ({count} vs. {input_count})"
        );
        ensure!([0, output_count].contains(&given.len()), "CachedOp has {output_count} outputs, not {}", given.len());
        let specs = inputs.iter().map(|input| Ok(input.array()?.spec().clone())).collect::<Result<_>>()?;
        let (specialized, monitor) = (self.specialize(specs, mode.numpy)?, lock(&self.monitor).clone());
        let is_sparse = |input: &&NDArray| {
            input.format().is_sparse() || (mode.is_recording && autograd::gradient_format(input).is_sparse())
        };
        let shows_nodes = monitor.is_some() || (mode.is_recording && self.is_recorded_by_node);
        let is_planned = !shows_nodes && !self.makes_sparse && !inputs.iter().any(is_sparse);
        if let Some(compiled) = specialized.compiled.as_ref().filter(|_| is_planned) {
            let wanted =
                || inputs.iter().map(|input| mode.is_recording && autograd::needs_gradient(input)).collect::<Vec<_>>();
            let device = inputs
                .first()
                .and_then(|input| input.try_array())
                .map_or(mxide_tensor::Device::CPU, |first| first.device());
            let plan = if mode.is_recording || mode.is_training {
                compiled.training(&wanted())
            } else {
                compiled.inference(device)
            };
            return invoke(&plan?, mode, inputs, given);
        }
        let mut interpreter = Interpreter::new(&self.topology, inputs.iter().map(|&input| input.clone()));
        interpreter.run_to(usize::MAX, &self.topology, &specialized.inferred, mode, monitor.as_ref())?;
        deliver(interpreter.outputs(&self.topology), given)
    }
}
