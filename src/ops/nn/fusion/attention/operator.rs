//! The operator that attention becomes, and that of its gradient.

use std::sync::Arc;

use mxide_graph::Node;
use mxide_graph::passes::differentiate;
use mxide_graph::prelude::*;
use mxide_kernels::attention::{self as kernels, Given, Heads, Mask};
use mxide_kernels::strided::Window;

use crate::softmax::check_lengths;

/// It has the inputs of its definition.
#[derive(Clone)]
pub struct Attention {
    pub kernel: kernels::Attention,
    /// The nodes that it replaced, from which the gradients follow that have no kernel. Inference does not keep it up.
    pub definition: Arc<Graph>,
    /// The inputs that hold the queries, the keys and the values. One may hold several.
    pub operands: [usize; 3],
    /// An input, and how it is broadcast to the scores.
    pub mask: Option<(usize, Window)>,
    pub lengths: Option<usize>,
}

impl Attention {
    /// Calls `run` with the operands, the mask and the lengths.
    fn with_inputs(
        &self,
        inputs: &[Tensor],
        run: impl FnOnce([&[f32]; 3], Option<Mask>, Option<&[f64]>) -> Result<()>,
    ) -> Result<()> {
        let mask = self.mask.as_ref().map(|(input, window)| Mask { terms: inputs[*input].data(), window });
        let lengths = self.lengths.map(|input| inputs[input].cast::<f64>()).transpose()?;
        if let Some(lengths) = &lengths {
            check_lengths(lengths, self.kernel.keys.rows())?;
        }
        run(self.operands.map(|input| inputs[input].data()), mask, lengths.as_deref())
    }

    /// The inputs that hold operands, each once and in order.
    fn differentiable(&self) -> Vec<usize> {
        (0..self.definition.inputs.len()).filter(|input| self.operands.contains(input)).collect()
    }
}

/// `BlockGrad` is one.
fn is_view_that_changes_gradients(graph: &Graph, node: &Node) -> bool {
    let Some(op) = node.op.as_ref().filter(|op| op.is_view()) else { return false };
    let mut probe = Graph::new(graph.numpy);
    let inputs: Values = node.inputs.iter().map(|&input| probe.add_input(graph.spec(input).clone())).collect();
    let output = probe.add(op.clone(), &inputs, node.outputs.iter().cloned())[0];
    let seed = probe.add_input(node.outputs[0].clone());
    let arrives = differentiate(&mut probe, &[(output, seed)], &inputs[..1]).is_ok_and(|found| found[0].is_some());
    !arrives || !probe.nodes.iter().flat_map(|node| &node.op).all(Op::is_view)
}

impl GivenOutputs for Attention {}

impl Operator for Attention {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, _: &[Spec], _: &[Spec], parts: usize) -> Option<BatchTwin> {
        let kernels::Attention { heads, queries, keys, values, output, .. } = self.kernel;
        let mut batched = Vec::from_iter(self.operands.into_iter().chain(self.lengths));
        let mut has_parts =
            heads.is_multiple_of(parts) && [queries, keys, values, output].iter().all(Heads::is_batch_major);
        if let Some((mask, window)) = &self.mask {
            let samples = window.axes[0];
            has_parts &= samples.len.is_multiple_of(parts) && !batched.contains(mask);
            batched.extend((samples.stride != 0).then_some(*mask));
        }
        let twin = Self { kernel: kernels::Attention { heads: heads / parts, ..self.kernel }, ..self.clone() };
        has_parts.then(|| BatchTwin { op: Some(Op::internal("_attention", twin)), batched })
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        // A mask that is learned has a gradient as large as the scores.
        let wants_mask = self.mask.as_ref().is_some_and(|&(mask, _)| g.wants(mask));
        if wants_mask || self.definition.nodes.iter().any(|node| is_view_that_changes_gradients(&self.definition, node))
        {
            return g.by_expansion(|graph, inputs, _| graph.inline(&self.definition, inputs));
        }
        let mut operands = g.inputs();
        operands.push(g.grad(0));
        let inputs = self.differentiable();
        let specs: Vec<_> = inputs.iter().map(|&input| g.input_spec(input)).collect();
        let gradients = g.add(Op::internal("_attention", Gradient(self.clone())), &operands, specs);
        inputs.into_iter().zip(gradients).try_for_each(|(input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

impl Kernel for Attention {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.with_inputs(inputs, |operands, mask, lengths| self.kernel.run(operands, mask, lengths, outputs[0].data()))
    }
}

/// Reads attention's inputs and then the gradient of its output.
struct Gradient(Attention);

impl Signature for Gradient {
    fn outputs(&self) -> Names {
        Names::outputs(self.0.differentiable().len())
    }
}

impl Operator for Gradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let mut definition = Graph::clone(&self.0.definition);
        let output = definition.outputs[0];
        let seed = definition.add_input(definition.spec(output).clone());
        let wanted: Vec<_> = self.0.differentiable().into_iter().map(|input| definition.inputs[input]).collect();
        let gradients = differentiate(&mut definition, &[(output, seed)], &wanted)?;
        definition.outputs = gradients.into_iter().flatten().collect();
        g.by_expansion(|graph, inputs, _| graph.inline(&definition, inputs))
    }
}

impl Kernel for Gradient {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let Self(attention) = self;
        let differentiable = attention.differentiable();
        let places = attention.operands.map(|input| differentiable.partition_point(|&other| other < input));
        let mut gradients: Vec<_> = outputs.iter_mut().map(TensorMut::data).collect();
        let output_gradient = inputs[inputs.len() - 1].data();
        attention.with_inputs(inputs, |operands, mask, lengths| {
            attention.kernel.backward(Given { operands, mask, lengths, output_gradient }, &mut gradients, places)
        })
    }
}
