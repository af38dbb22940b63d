//! Nodes that run as one plan.

use std::sync::Arc;

use mxide_graph::{Lru, NodeRange, Op};
use mxide_tensor::{Device, Result, Spec};

use super::Typed;
use crate::compiled::{Compiled, Provenance};
use crate::{Mode, NDArray, autograd};

/// Behind a shape that depends on values, plans are kept for this many combinations of input shapes.
const MOST_SHAPES: usize = 64;

pub struct Segment {
    part: Arc<NodeRange>,
    provenance: Provenance,
    /// For the specs that were inferred, if all were.
    foreseen: Option<(Vec<Spec>, Compiled)>,
    others: Lru<Vec<Spec>, Arc<Compiled>, MOST_SHAPES>,
}

impl Segment {
    pub fn new(typed: &Typed, part: NodeRange, provenance: Option<Provenance>) -> Result<Self> {
        let part = Arc::new(part);
        let provenance = provenance.unwrap_or_else(|| {
            let part = part.clone();
            let topology = typed.topology.clone();
            Arc::new(move |_, inputs| part.to_symbol(&topology, inputs))
        });
        let mut segment = Self { part, provenance, foreseen: None, others: Lru::default() };
        let specs: Option<Vec<_>> = segment.part.inputs.iter().map(|&input| typed.inferred.spec(input)).collect();
        if let Some(specs) = specs {
            let compiled = segment.compile(typed, &specs)?;
            segment.foreseen = Some((specs, compiled));
        }
        Ok(segment)
    }

    fn compile(&self, typed: &Typed, inputs: &[Spec]) -> Result<Compiled> {
        let graph = self.part.to_graph(&typed.topology, inputs, &typed.inferred, typed.numpy)?;
        Ok(Compiled::new(graph, self.provenance.clone(), typed.verdicts.of(self.part.nodes.start)))
    }

    pub fn foreseen(&self) -> Option<&Compiled> {
        self.foreseen.as_ref().map(|(_, compiled)| compiled)
    }

    /// The operator that computes the segment from these arrays.
    pub fn plan(&self, typed: &Typed, mode: Mode, device: Device, inputs: &[&NDArray]) -> Result<Op> {
        let choose = |compiled: &Compiled| {
            if !mode.is_recording && !mode.is_training {
                return compiled.inference(device);
            }
            compiled.training(
                device,
                inputs.iter().map(|input| mode.is_recording && autograd::needs_gradient(input)).collect(),
            )
        };
        match &self.foreseen {
            Some((specs, compiled)) if inputs.iter().zip(specs).all(|(input, spec)| input.has_spec(spec)) => {
                choose(compiled)
            }
            _ => {
                let specs = inputs.iter().map(|input| Ok(input.array()?.spec().clone())).collect::<Result<_>>()?;
                choose(&*self.others.get_or_make(specs, |specs| self.compile(typed, specs).map(Arc::new))?)
            }
        }
    }
}
