//! Normalising each channel by its neighbours.

use mxide_graph::prelude::*;

use crate::blend::{self, Blend, Rule};
use crate::images::widened;
use crate::normalization::with_channels;

operator! {
    /// Divides data by (knorm + alpha * m) to the power beta, where m is the mean square of neighbouring channels.
    "LRN" ("data") => pub struct LocalResponse {
        /// The weight of the mean square.
        alpha: f32 = 1e-4,
        /// The exponent.
        beta: f32 = 0.75,
        /// The constant term.
        knorm: f32 = 2.0,
        /// The number of channels in a neighbourhood. An even number spans one less, so as to stay centred.
        nsize: u32,
    }
}

impl Signature for LocalResponse {
    fn check(&self) -> Result<()> {
        ensure!(self.nsize > 0, "nsize must be positive");
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        with_channels(shapes).map(drop)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl LocalResponse {
    fn reach(&self) -> usize {
        (self.nsize as usize - 1) / 2
    }

    fn constants(&self) -> [f64; 3] {
        [self.alpha / self.nsize as f32, self.beta, self.knorm].map(f64::from)
    }

    fn divided(&self, [x, sum]: [Expr; 2]) -> Expr {
        let [alpha, beta, knorm] = self.constants();
        x * (-beta * (knorm + alpha * sum).ln()).exp()
    }

    fn run<T: Float>(&self, input: Tensor, output: &mut [T]) {
        const PIXELS: usize = 512;
        let [alpha, beta, knorm] = self.constants().map(T::of_f64);
        let (_, channels, pixels) = input.shape.around(1);
        let input = input.data::<T>();
        parallel::for_each_row(output, pixels, 8 * pixels, |plane, output| {
            let channel = plane % channels;
            let neighbours = plane - self.reach().min(channel)..=plane + self.reach().min(channels - 1 - channel);
            vectorized!(T, |maths| for (first, output) in (0..).step_by(PIXELS).zip(output.chunks_mut(PIXELS)) {
                output.fill(T::ZERO);
                for neighbour in neighbours.clone() {
                    output.iter_mut().zip(&input[neighbour * pixels + first..]).for_each(|(sum, &x)| *sum += x * x);
                }
                let elements = output.iter_mut().zip(&input[plane * pixels + first..]);
                // Nearly every model has the default exponent.
                if self.beta == 0.75 {
                    for (output, &x) in elements {
                        let root = (knorm + alpha * *output).sqrt();
                        *output = x / (root * root.sqrt());
                    }
                } else {
                    // Unlike a power, the exponential and the logarithm are vectorised.
                    for (output, &x) in elements {
                        *output = x * maths.exp(-beta * maths.ln(knorm + alpha * *output));
                    }
                }
            });
        });
    }
}

impl Operator for LocalResponse {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_expansion(|graph, inputs, outputs| {
            let data = widened(graph, inputs[0]);
            let squares = graph.expression([data], |[x]| x * x)?;
            let sums = blend::along(graph, squares, 1, outputs[0].shape[1], Rule::Neighbours(self.reach()))?;
            let output = graph.expression([data, sums], |operands| self.divided(operands))?;
            Ok(graph.cast(output, outputs[0].dtype).alone())
        })
    }
}

impl Kernel for LocalResponse {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.run::<T>(inputs[0], outputs[0].data()));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let data = &inputs[0];
        let squares = gpu.compute(&data.shape, data.dtype.as_float(), [data], |[x]| x * x)?;
        let sums = gpu.temporary(&squares.shape, squares.dtype)?;
        Blend::new(Rule::Neighbours(self.reach()), 1).gpu(gpu, context, &[squares], std::slice::from_ref(&sums))?;
        gpu.set(&outputs[0], [data, &sums], |operands| self.divided(operands))
    }
}
