//! Position-sensitive pooling reads only the channels that its parameters call for, and MXNet allows more after them.

use mxide_graph::prelude::*;

/// Gives a kernel the first channels of its data.
pub struct LeadingChannels<O> {
    pub name: &'static str,
    pub kernel: O,
    /// How many each channel of the output reads.
    pub per_output: fn(&O) -> Result<usize>,
}

impl<O: Operator> Signed for LeadingChannels<O> {
    fn signature(&self) -> &dyn Signature {
        self.kernel.signature()
    }
}

impl<O: Operator + Clone> Operator for LeadingChannels<O> {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl<O: Operator + Clone> Expand for LeadingChannels<O> {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let needed = outputs[0].shape[1] * (self.per_output)(&self.kernel)?;
        let mut inputs = inputs.to_vec();
        if graph.shape(inputs[0])[1] > needed {
            inputs[0] = graph.slice(inputs[0], 1, 0, needed);
        }
        Ok(graph.add(Op::internal(self.name, self.kernel.clone()), &inputs, outputs.iter().cloned()))
    }
}
