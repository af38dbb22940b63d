//! A forward plan, and the backward plan that is its gradient.

use std::sync::Arc;

use mxide_graph::Lru;
use mxide_graph::passes::{Checkpoints, GradientOp, split_off_gradient};
use mxide_graph::prelude::*;

use super::Provenance;
use crate::Plan;

/// A program starts its backward passes from few different sets of outputs.
const MOST_BACKWARD_PLANS: usize = 4;

/// A forward plan whose hidden outputs are what its backward plan needs.
pub struct Training {
    forward: Plan,
    /// The forward plan's graph before its expressions were joined.
    graph: Graph,
    pub provenance: Provenance,
    visible: usize,
    /// For each input, whether its gradient can be asked for.
    wanted: Vec<bool>,
    checkpoints: Checkpoints,
    /// For gradients of all visible outputs, or why there is none. Only a backward pass reports that.
    complete: Result<Arc<GradientOp>>,
    /// By which outputs have a gradient. `None` where the plan would need something that was not saved.
    partial: Lru<Vec<bool>, Option<Arc<GradientOp>>, MOST_BACKWARD_PLANS>,
}

impl Training {
    pub fn new(mut graph: Graph, wanted: Vec<bool>, provenance: Provenance) -> Result<Self> {
        let visible = graph.outputs.len();
        let checkpoints = Checkpoints::from_environment();
        let complete = split_off_backward(&mut graph, &vec![true; visible], &wanted, checkpoints).map(Arc::new);
        if complete.is_err() {
            // A gradient that avoids the obstacle computes again what it reads, which must not draw again.
            let is_random = |node: &usize| graph.nodes[*node].op.as_ref().is_some_and(|op| op.traits().is_random);
            let drawn: Vec<_> =
                (0..graph.nodes.len()).filter(is_random).flat_map(|node| graph.values_of(node)).collect();
            graph.outputs.extend(drawn);
        }
        let forward = Plan::new(graph.clone())?;
        Ok(Self { forward, graph, provenance, visible, wanted, checkpoints, complete, partial: Lru::default() })
    }

    /// The bytes that a forward pass keeps for the backward pass, besides its inputs and visible outputs.
    pub fn saved_bytes(&self) -> usize {
        self.graph.outputs[self.visible..].iter().map(|&saved| self.graph.spec(saved).bytes()).sum()
    }

    /// The larger of the two passes' workspaces.
    pub fn workspace_bytes(&self) -> usize {
        let backward = self.complete.as_ref().ok().and_then(|backward| backward.op.downcast());
        self.forward.workspace_bytes().max(backward.map_or(0, Plan::workspace_bytes))
    }

    /// Fails if some operator on the way to a wanted input has no gradient.
    pub fn check_gradient(&self) -> Result<()> {
        self.complete.clone().map(drop)
    }

    /// Outputs without a gradient are left out, and not given zeros, which an infinity would turn into NaN.
    fn backward_from(&self, has_gradient: Vec<bool>) -> Result<Option<Arc<GradientOp>>> {
        if !has_gradient.contains(&false) {
            return self.complete.clone().map(Some);
        }
        self.partial.get_or_make(has_gradient, |has_gradient| {
            let mut graph = self.graph.clone();
            let backward = split_off_backward(&mut graph, has_gradient, &self.wanted, self.checkpoints)?;
            let reads_only_what_is_saved = graph.outputs.len() == self.graph.outputs.len();
            Ok(reads_only_what_is_saved.then(|| Arc::new(backward)))
        })
    }
}

fn split_off_backward(
    forward: &mut Graph,
    has_gradient: &[bool],
    wanted: &[bool],
    checkpoints: Checkpoints,
) -> Result<GradientOp> {
    split_off_gradient(forward, has_gradient, wanted, checkpoints, |graph| Ok(Op::internal("", Plan::new(graph)?)))
}

impl Signature for Training {
    fn inputs(&self, declared: Names) -> Names {
        self.forward.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.forward.outputs()
    }

    fn hidden_outputs(&self) -> usize {
        self.graph.outputs.len() - self.visible
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.forward.mutated_inputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.forward.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.forward.dtypes(dtypes)
    }
}

impl Operator for Training {
    fn compute(&self) -> Compute<'_> {
        self.forward.compute()
    }

    fn traits(&self) -> Traits {
        self.forward.traits()
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let is_foreseen = (0..g.input_count()).all(|input| self.wanted[input] || !g.wants(input));
        // Hidden outputs get gradients when the backward pass is itself differentiated.
        if !is_foreseen || (self.visible..g.output_count()).any(|output| g.has_grad(output)) {
            return self.forward.gradient(g);
        }
        let has_gradient = (0..self.visible).map(|output| g.has_grad(output)).collect();
        match self.backward_from(has_gradient)? {
            Some(backward) => backward.apply(g),
            None => self.forward.gradient(g),
        }
    }
}
