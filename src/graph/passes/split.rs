//! A graph's gradient as a graph of its own, which one node can stand for.

use mxide_tensor::Result;
use rustc_hash::FxHashMap;

use super::checkpoints::read_copies;
use super::{Checkpoints, differentiate};
use crate::{Backward, Graph, Op, Value};

/// One operator that gives the gradients of another's inputs.
pub struct GradientOp {
    pub op: Op,
    operands: Vec<Operand>,
    /// The input whose gradient each output is. That of any other is zero.
    gradients_of: Vec<usize>,
}

/// What an input of the gradient is to the forward operator.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operand {
    Input(usize),
    /// It may be a hidden one.
    Output(usize),
    Gradient(usize),
}

impl GradientOp {
    /// As the rule of the forward operator.
    pub fn apply(&self, g: &mut Backward) -> Result<()> {
        let value_of = |operand: &Operand| match *operand {
            Operand::Input(index) => g.input(index),
            Operand::Output(index) => g.output(index),
            Operand::Gradient(index) => g.grad(index),
        };
        let operands: Vec<_> = self.operands.iter().map(value_of).collect();
        let specs: Vec<_> = self.gradients_of.iter().map(|&input| g.input_spec(input)).collect();
        let gradients = g.add(self.op.clone(), &operands, specs);
        self.gradients_of.iter().zip(gradients).try_for_each(|(&input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

/// Builds the gradient's graph, has `compile` make an operator of it, and adds the values that it reads to the forward
/// graph's outputs.
pub fn split_off_gradient(
    forward: &mut Graph,
    has_gradient: &[bool],
    wanted: &[bool],
    checkpoints: Checkpoints,
    compile: impl FnOnce(Graph) -> Result<Op>,
) -> Result<GradientOp> {
    // An input or an output that the backward pass reads is there already.
    let mut known = FxHashMap::default();
    known.extend(forward.outputs.iter().enumerate().map(|(index, &output)| (output, Operand::Output(index))));
    known.extend(forward.inputs.iter().enumerate().map(|(index, &input)| (input, Operand::Input(index))));

    let mut whole = forward.clone();
    let mut seeds = Vec::new();
    for index in (0..has_gradient.len()).filter(|&index| has_gradient[index]) {
        let output = forward.outputs[index];
        let seed = whole.add_input(forward.spec(output).clone());
        known.insert(seed, Operand::Gradient(index));
        seeds.push((output, seed));
    }
    let wanted_inputs: Vec<_> = (0..wanted.len()).filter(|&input| wanted[input]).collect();
    let variables: Vec<_> = wanted_inputs.iter().map(|&input| forward.inputs[input]).collect();
    let gradients = differentiate(&mut whole, &seeds, &variables)?;
    let nonzero = wanted_inputs.into_iter().zip(gradients).filter_map(|(input, gradient)| Some((input, gradient?)));
    let gradients_of;
    (gradients_of, whole.outputs) = nonzero.unzip::<_, _, Vec<_>, _>();

    let (mut backward, mut reads) = without_forward_nodes(whole.clone(), forward.nodes.len());
    let saved: Vec<_> = reads.iter().copied().filter(|value| !known.contains_key(value)).collect();
    let mut is_recomputed = checkpoints.recomputed(forward, &saved);
    known.keys().filter(|value| value.node < forward.nodes.len()).for_each(|value| is_recomputed[value.node] = false);
    if is_recomputed.contains(&true) {
        read_copies(&mut whole, &is_recomputed)?;
        (backward, reads) = without_forward_nodes(whole, forward.nodes.len());
    }

    let mut operands = Vec::new();
    for value in reads {
        operands.push(known.get(&value).copied().unwrap_or_else(|| {
            forward.outputs.push(value);
            Operand::Output(forward.outputs.len() - 1)
        }));
    }
    Ok(GradientOp { op: compile(backward)?, operands, gradients_of })
}

/// What the outputs need of the nodes after the first `count`, and the values that are its inputs. Each node that was
/// added late comes just before its first reader.
fn without_forward_nodes(mut whole: Graph, count: usize) -> (Graph, Vec<Value>) {
    // Views are made again, since saving one would copy it.
    for node in whole.nodes[..count].iter_mut().filter(|node| !node.op.as_ref().is_some_and(Op::is_view)) {
        node.op = None;
        node.inputs.clear();
    }
    whole.extract(whole.order_of(&whole.live_nodes()), &whole.outputs)
}

#[cfg(test)]
mod tests {
    use mxide_tensor::{DType, Spec};

    use super::*;
    use crate::builtin::Reshape;

    fn split(graph: &mut Graph, has_gradient: &[bool], wanted: &[bool], checkpoints: Checkpoints) -> GradientOp {
        split_off_gradient(graph, has_gradient, wanted, checkpoints, |_| Ok(Op::internal("", Reshape))).unwrap()
    }

    /// Gives `exp(x) * y` and `y + 1`.
    fn two_outputs() -> Graph {
        let mut graph = Graph::new(true);
        let [x, y] = [(); 2].map(|()| graph.add_input(Spec::new([3], DType::F32)));
        let power = graph.expression([x], |[x]| x.exp()).unwrap();
        let product = graph.expression([power, y], |[power, y]| power * y).unwrap();
        let sum = graph.expression([y], |[y]| y + 1.0).unwrap();
        graph.outputs = vec![product, sum];
        graph
    }

    #[test]
    fn only_what_the_gradient_reads_is_saved() {
        let mut graph = two_outputs();
        let backward = split(&mut graph, &[true, true], &[false, true], Checkpoints::AsMarked);
        assert_eq!(graph.outputs.len(), 3);
        assert_eq!(backward.gradients_of, [1]);
        assert!(backward.operands.contains(&Operand::Output(2)));
        assert!(!backward.operands.contains(&Operand::Input(0)));
    }

    #[test]
    fn an_output_without_a_gradient_passes_none_on() {
        let mut graph = two_outputs();
        let backward = split(&mut graph, &[false, true], &[true, true], Checkpoints::AsMarked);
        assert_eq!(graph.outputs.len(), 2);
        assert_eq!(backward.gradients_of, [1]);
        assert_eq!(backward.operands, [Operand::Gradient(1)]);
    }

    #[test]
    fn a_chain_keeps_about_the_root_of_its_length() {
        let mut graph = Graph::new(true);
        let x = graph.add_input(Spec::new([3], DType::F32));
        graph.outputs = vec![(0..100).fold(x, |x, _| graph.expression([x], |[x]| x.sin()).unwrap())];
        split(&mut graph, &[true], &[true], Checkpoints::Fewest);
        assert!((7..14).contains(&graph.outputs.len()), "{}", graph.outputs.len());
    }
}
