use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::gemm::Epilogue;

use crate::subnormals;

/// A channels-last convolution relates an input, weights and an output. Each variant computes one of them, or its
/// gradient, from the other two, so their gradients are again these three.
#[derive(Clone, Copy)]
pub enum Direction {
    /// From the input, the weights and perhaps a bias.
    Forward(Convolution),
    /// From the output and the weights.
    ToInput(Convolution),
    /// From the input and the output.
    ToWeights(Convolution),
}

impl Direction {
    pub fn add_to(self, graph: &mut Graph, inputs: &[Value], output: Spec) -> Value {
        graph.add_one("Convolution", self, inputs, output)
    }

    fn run<T: Float>(&self, inputs: &[Tensor], output: &mut [T]) -> Result<()> {
        let (a, b, bias) = (inputs[0].data::<T>(), inputs[1].data::<T>(), inputs.get(2).map(Tensor::data));
        if a.is_empty() || b.is_empty() {
            output.iter_mut().zip(bias.unwrap_or(&[T::ZERO]).iter().cycle()).for_each(|(output, &bias)| *output = bias);
            return Ok(());
        }
        match self {
            Self::Forward(convolution) => convolution.forward(a, b, output, &Epilogue::with_bias(bias)),
            Self::ToInput(convolution) => convolution.backward_input(a, b, output),
            Self::ToWeights(convolution) => convolution.backward_weights(a, b, output),
        }
    }
}

impl Signature for Direction {}

impl Operator for Direction {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, b, grad) = (g.input(0), g.input(1), g.grad(0));
        let rules = match *self {
            Self::Forward(convolution) => {
                [(Self::ToInput(convolution), [grad, b]), (Self::ToWeights(convolution), [a, grad])]
            }
            Self::ToInput(convolution) => {
                [(Self::Forward(convolution), [grad, b]), (Self::ToWeights(convolution), [grad, a])]
            }
            Self::ToWeights(convolution) => {
                [(Self::ToInput(convolution), [b, grad]), (Self::Forward(convolution), [a, grad])]
            }
        };
        for (input, (direction, operands)) in rules.into_iter().enumerate() {
            let spec = g.input_spec(input);
            g.set(input, |g| Ok(direction.add_to(g, &operands, spec)))?;
        }
        if g.input_count() > 2 { g.set(2, |_| Ok(grad)) } else { Ok(()) }
    }
}

impl Kernel for Direction {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let _flushed = subnormals::flushed(inputs[0].dtype);
        with_float!(inputs[0].dtype, T => self.run::<T>(inputs, outputs[0].data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (a, b, result) = (&inputs[0], &inputs[1], &outputs[0]);
        match self {
            Self::Forward(geometry) => gpu.convolve(geometry, Wanted::Output, [a, b, result]),
            Self::ToInput(geometry) => gpu.convolve(geometry, Wanted::Input, [result, b, a]),
            Self::ToWeights(geometry) => gpu.convolve(geometry, Wanted::Weights, [a, result, b]),
        }?;
        inputs.get(2).map_or(Ok(()), |bias| gpu.set(result, [result, bias], |[sum, bias]| sum + bias))
    }
}
