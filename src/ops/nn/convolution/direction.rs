use mxide_graph::prelude::*;
use mxide_kernels::convolution::{self as kernels, ConvPlan, Convolution, Reuse, WeightGradientPlan};
use mxide_kernels::epilogue::{Epilogue, Output};

/// An NHWC convolution relates an input, weights and an output. Each variant computes one of them, or its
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

/// A [`Direction`] as a node, with the algorithm that was chosen for it.
#[derive(Clone, Copy)]
pub struct Convolve {
    pub direction: Direction,
    algorithm: Algorithm,
}

#[derive(Clone, Copy)]
enum Algorithm {
    /// An operand is empty, so there is nothing to sum.
    None,
    OfImages(ConvPlan),
    OfWeights(WeightGradientPlan),
}

impl Direction {
    pub fn add_to(self, graph: &mut Graph, inputs: &[Value], output: Spec) -> Value {
        let node = Convolve::new(self, graph, inputs, &output);
        graph.add_one("Convolution", node, inputs, output)
    }
}

impl Convolve {
    pub fn new(direction: Direction, graph: &Graph, inputs: &[Value], output: &Spec) -> Self {
        let dtype = output.dtype.as_float();
        let is_empty = [graph.spec(inputs[0]), graph.spec(inputs[1]), output].iter().any(|spec| spec.shape.size() == 0);
        let of_images =
            |geometry, direction| Algorithm::OfImages(ConvPlan::new(geometry, direction, dtype, Reuse::Once));
        let algorithm = match direction {
            _ if is_empty => Algorithm::None,
            Direction::Forward(geometry) => of_images(geometry, kernels::Direction::Forward),
            Direction::ToInput(geometry) => of_images(geometry, kernels::Direction::Transposed),
            Direction::ToWeights(geometry) => Algorithm::OfWeights(WeightGradientPlan::new(geometry, dtype)),
        };
        Self { direction, algorithm }
    }

    fn run<T: Float>(&self, inputs: &[Tensor], output: &mut [T]) -> Result<()> {
        let bias = inputs.get(2).map(Tensor::data);
        match &self.algorithm {
            Algorithm::None => {
                let zero = [T::ZERO];
                output.iter_mut().zip(bias.unwrap_or(&zero).iter().cycle()).for_each(|(output, &bias)| *output = bias);
                Ok(())
            }
            Algorithm::OfImages(plan) => {
                let epilogue = Epilogue::with_bias(bias);
                let output = Output::new(output, plan.output_channels(), &epilogue);
                plan.prepare(inputs[1], Keep::OnSecondUse)?.run(inputs[0].data(), output)
            }
            Algorithm::OfWeights(plan) => plan.run(inputs[0].data(), inputs[1].data(), output),
        }
    }
}

impl GivenOutputs for Convolve {}

impl Operator for Convolve {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (a, b, grad) = (g.input(0), g.input(1), g.grad(0));
        let rules = match self.direction {
            Direction::Forward(convolution) => {
                [(Direction::ToInput(convolution), [grad, b]), (Direction::ToWeights(convolution), [a, grad])]
            }
            Direction::ToInput(convolution) => {
                [(Direction::Forward(convolution), [grad, b]), (Direction::ToWeights(convolution), [grad, a])]
            }
            Direction::ToWeights(convolution) => {
                [(Direction::ToInput(convolution), [b, grad]), (Direction::Forward(convolution), [a, grad])]
            }
        };
        for (input, (direction, operands)) in rules.into_iter().enumerate() {
            let spec = g.input_spec(input);
            g.set(input, |g| Ok(direction.add_to(g, &operands, spec)))?;
        }
        if g.input_count() > 2 { g.set(2, |_| Ok(grad)) } else { Ok(()) }
    }
}

impl Kernel for Convolve {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.run::<T>(inputs, outputs[0].data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (a, b, result) = (&inputs[0], &inputs[1], &outputs[0]);
        match &self.direction {
            Direction::Forward(geometry) => gpu.convolve(geometry, Wanted::Output, [a, b, result]),
            Direction::ToInput(geometry) => gpu.convolve(geometry, Wanted::Input, [result, b, a]),
            Direction::ToWeights(geometry) => gpu.convolve(geometry, Wanted::Weights, [a, result, b]),
        }?;
        inputs.get(2).map_or(Ok(()), |bias| gpu.set(result, [result, bias], |[sum, bias]| sum + bias))
    }
}
