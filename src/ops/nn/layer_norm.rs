use mxide_graph::builtin::Permute;
use mxide_graph::prelude::*;
use mxide_kernels::normalize::layer_norm;

operator! {
    /// Normalises along one axis by its mean and standard deviation, then scales by gamma and shifts by beta.
    "LayerNorm" | "_npx_layer_norm" ("data", "gamma", "beta") => struct LayerNorm {
        /// The axis to normalise along.
        axis: i32 = -1,
        /// What is added to the variance.
        eps: f32 = 1e-5,
        /// Also output the mean and the standard deviation.
        output_mean_var: bool = false,
    }
}

impl Signature for LayerNorm {
    fn outputs(&self) -> Names {
        Names::of(&["output", "mean", "std"])
    }

    fn hidden_outputs(&self) -> usize {
        if self.output_mean_var { 0 } else { 2 }
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let axis = data.axis(self.axis)?;

        (1..3).try_for_each(|index| {
            shapes.set_input(index, [data[axis]]).and(shapes.set_output(index, data.with(axis, 1)))
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for LayerNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for LayerNorm {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (rank, axis) = (outputs[0].shape.len(), outputs[0].shape.axis(self.axis)?);
        if outputs[0].shape[axis] == 0 {
            // Nothing has no mean and no deviation.
            return Ok(outputs.iter().map(|output| graph.constant(f64::NAN, output.clone())).collect());
        }
        let order: Vec<_> = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
        let rows = graph.permute(inputs[0], &order);
        let specs = outputs.iter().map(|output| Spec::new(output.shape.permuted(&order), output.dtype));
        let results = graph.add(Op::internal("LayerNorm", Rows(self.eps)), &[rows, inputs[1], inputs[2]], specs);
        Ok(results.into_iter().map(|result| graph.permute(result, &Permute::inverse(&order))).collect())
    }
}

/// Along the last axis, with this `eps`.
struct Rows(f32);

impl GivenOutputs for Rows {}

impl Operator for Rows {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.len() - 1, 1)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (x, gamma, mean, deviation, dy) = (g.input(0), g.input(1), g.output(1), g.output(2), g.grad(0));
        let (statistics, len) = (g.shape(mean), g.shape(gamma)[0] as f64);
        let normalized = g.expression([x, mean, deviation], |[x, mean, deviation]| (x - mean) / deviation)?;
        g.set(0, |g| {
            let scaled = g.expression([dy, gamma], |[dy, gamma]| dy * gamma)?;
            let products = g.expression([scaled, normalized], |[a, b]| a * b)?;
            let mut terms = [g.sum_to(scaled, &statistics)?, g.sum_to(products, &statistics)?];
            for (output, term) in (1..).zip(&mut terms) {
                let grad = g.grad(output);
                *term =
                    g.expression([*term, deviation, grad], |[sum, deviation, grad]| (grad - sum / deviation) / len)?;
            }
            g.expression(
                [scaled, deviation, normalized, terms[0], terms[1]],
                |[scaled, deviation, normalized, shift, slope]| scaled / deviation + shift + normalized * slope,
            )
        })?;
        g.set(1, |g| g.expression([dy, normalized], |[a, b]| a * b))?;
        g.set(2, |_| Ok(dy))
    }
}

impl Kernel for Rows {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [output, means, deviations] = outputs else { unreachable!() };
        with_float!(inputs[0].dtype, T => {
            let [x, gamma, beta] = [0, 1, 2].map(|input| inputs[input].data::<T>());
            layer_norm(x, gamma, beta, self.0.cast(), [output.data(), means.data(), deviations.data()]);
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let [inputs, outputs] = [inputs, outputs].map(|views| [&views[0], &views[1], &views[2]]);
        gpu.layer_norm(inputs, self.0.into(), outputs)
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![LayerNorm::def()]
}
