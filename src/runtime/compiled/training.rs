//! A forward plan, and the backward plan that is its gradient.

use std::sync::Arc;

use mxide_graph::Recent;
use mxide_graph::passes::differentiate;
use mxide_graph::prelude::*;
use rustc_hash::FxHashMap;

use super::Provenance;
use crate::Plan;

/// A program starts its backward passes from few different sets of outputs.
const MOST_BACKWARD_PLANS: usize = 4;

/// A forward plan whose hidden outputs are what its backward plan needs.
pub struct Training {
    forward: Plan,
    /// The forward plan's graph before its formulas were joined.
    graph: Graph,
    pub provenance: Provenance,
    visible: usize,
    /// For each input, whether its gradient can be asked for.
    wanted: Vec<bool>,
    /// For gradients of all visible outputs, or why there is none. Only a backward pass reports that.
    complete: Result<Arc<BackwardPlan>>,
    /// By which outputs have a gradient. `None` where the plan would need something that was not saved.
    partial: Recent<Vec<bool>, Option<Arc<BackwardPlan>>, MOST_BACKWARD_PLANS>,
}

struct BackwardPlan {
    plan: Op,
    sources: Vec<Source>,
    /// The input of the forward plan whose gradient each output is. That of any other is zero.
    gradients_of: Vec<usize>,
}

/// Where an input of the backward plan comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Input(usize),
    /// An output of the forward plan, which may be hidden.
    Output(usize),
    Gradient(usize),
}

impl Training {
    pub fn new(mut graph: Graph, wanted: Vec<bool>, provenance: Provenance) -> Result<Self> {
        let visible = graph.outputs.len();
        let complete = split_off_backward(&mut graph, &vec![true; visible], &wanted).map(Arc::new);
        if complete.is_err() {
            // A gradient that avoids the obstacle computes again what it reads, which must not draw again.
            let is_random = |node: &usize| graph.nodes[*node].op.as_ref().is_some_and(|op| op.traits().is_random);
            let drawn: Vec<_> =
                (0..graph.nodes.len()).filter(is_random).flat_map(|node| graph.values_of(node)).collect();
            graph.outputs.extend(drawn);
        }
        let forward = Plan::new(graph.clone())?;
        Ok(Self { forward, graph, provenance, visible, wanted, complete, partial: Recent::default() })
    }

    /// The bytes that a forward pass keeps for the backward pass, besides its inputs and visible outputs.
    pub fn saved_bytes(&self) -> usize {
        self.graph.outputs[self.visible..].iter().map(|&saved| self.graph.spec(saved).bytes()).sum()
    }

    /// The larger of the two passes' workspaces.
    pub fn workspace_bytes(&self) -> usize {
        let backward = self.complete.as_ref().ok().and_then(|backward| backward.plan.downcast());
        self.forward.workspace_bytes().max(backward.map_or(0, Plan::workspace_bytes))
    }

    /// Fails if some operator on the way to a wanted input has no gradient.
    pub fn check_gradient(&self) -> Result<()> {
        self.complete.clone().map(drop)
    }

    /// Outputs without a gradient are left out, and not given zeros, which an infinity would turn into NaN.
    fn backward_from(&self, has_gradient: Vec<bool>) -> Result<Option<Arc<BackwardPlan>>> {
        if !has_gradient.contains(&false) {
            return self.complete.clone().map(Some);
        }
        self.partial.get_or_make(has_gradient, |has_gradient| {
            let mut graph = self.graph.clone();
            let backward = split_off_backward(&mut graph, has_gradient, &self.wanted)?;
            let reads_only_what_is_saved = graph.outputs.len() == self.graph.outputs.len();
            Ok(reads_only_what_is_saved.then(|| Arc::new(backward)))
        })
    }
}

/// Builds the backward plan, and adds the values that it reads to the forward graph's outputs.
fn split_off_backward(forward: &mut Graph, has_gradient: &[bool], wanted: &[bool]) -> Result<BackwardPlan> {
    // An input or an output that the backward pass reads is there already.
    let mut known = FxHashMap::default();
    known.extend(forward.outputs.iter().enumerate().map(|(index, &output)| (output, Source::Output(index))));
    known.extend(forward.inputs.iter().enumerate().map(|(index, &input)| (input, Source::Input(index))));

    let mut whole = forward.clone();
    let mut seeds = Vec::new();
    for index in (0..has_gradient.len()).filter(|&index| has_gradient[index]) {
        let output = forward.outputs[index];
        let seed = whole.add_input(forward.spec(output).clone());
        known.insert(seed, Source::Gradient(index));
        seeds.push((output, seed));
    }
    let wanted_inputs: Vec<_> = (0..wanted.len()).filter(|&input| wanted[input]).collect();
    let variables: Vec<_> = wanted_inputs.iter().map(|&input| forward.inputs[input]).collect();
    let gradients = differentiate(&mut whole, &seeds, &variables)?;
    let nonzero = wanted_inputs.into_iter().zip(gradients).filter_map(|(input, gradient)| Some((input, gradient?)));
    let (gradients_of, gradients): (Vec<_>, Vec<_>) = nonzero.unzip();

    // Cut the forward nodes off, but for views: those are made again, since saving one would copy it.
    for node in &mut whole.nodes[..forward.nodes.len()] {
        if !node.op.as_ref().is_some_and(Op::is_view) {
            node.op = None;
            node.inputs.clear();
        }
    }
    whole.outputs = gradients;
    let is_live = whole.live_nodes();
    let (backward, reads) = whole.extract((0..is_live.len()).filter(|&node| is_live[node]), &whole.outputs);

    let mut sources = Vec::new();
    for value in reads {
        match known.get(&value) {
            Some(&source) => sources.push(source),
            None => {
                sources.push(Source::Output(forward.outputs.len()));
                forward.outputs.push(value);
            }
        }
    }
    Ok(BackwardPlan { plan: Op::internal("", Plan::new(backward)?), sources, gradients_of })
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
        let Some(backward) = self.backward_from(has_gradient)? else { return self.forward.gradient(g) };
        let operand = |source: &Source| match *source {
            Source::Input(index) => g.input(index),
            Source::Output(index) => g.output(index),
            Source::Gradient(index) => g.grad(index),
        };
        let operands: Vec<_> = backward.sources.iter().map(operand).collect();
        let specs: Vec<_> = backward.gradients_of.iter().map(|&input| g.input_spec(input)).collect();
        let gradients = g.add(backward.plan.clone(), &operands, specs);
        backward.gradients_of.iter().zip(gradients).try_for_each(|(&input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives `exp(x) * y` and `y + 1`.
    fn two_outputs() -> Graph {
        let mut graph = Graph::new(true);
        let [x, y] = [(); 2].map(|()| graph.add_input(Spec::new([3], DType::F32)));
        let power = graph.formula([x], |[x]| x.exp()).unwrap();
        let product = graph.formula([power, y], |[power, y]| power * y).unwrap();
        let sum = graph.formula([y], |[y]| y + 1.0).unwrap();
        graph.outputs = vec![product, sum];
        graph
    }

    #[test]
    fn only_what_the_gradient_reads_is_saved() {
        let mut graph = two_outputs();
        let backward = split_off_backward(&mut graph, &[true, true], &[false, true]).unwrap();
        assert_eq!(graph.outputs.len(), 3);
        assert_eq!(backward.gradients_of, [1]);
        assert!(backward.sources.contains(&Source::Output(2)));
        assert!(!backward.sources.contains(&Source::Input(0)));
    }

    #[test]
    fn an_output_without_a_gradient_passes_none_on() {
        let mut graph = two_outputs();
        let backward = split_off_backward(&mut graph, &[false, true], &[true, true]).unwrap();
        assert_eq!(graph.outputs.len(), 2);
        assert_eq!(backward.gradients_of, [1]);
        assert_eq!(backward.sources, [Source::Gradient(1)]);
    }
}
