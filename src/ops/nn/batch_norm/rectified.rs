//! Batch normalisation followed by ReLU.

use mxide_graph::prelude::*;
use mxide_kernels::gemm::Activation;

use super::{BatchNorm, Frozen, INPUTS};

/// Wraps [`BatchNorm`] or [`Frozen`].
struct Rectified<N>(N);

impl<N: Operator> Rectified<N> {
    fn norm(&self) -> Option<&BatchNorm> {
        (&self.0 as &dyn std::any::Any).downcast_ref()
    }
}

impl<N: Operator> Operator for Rectified<N> {
    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn hidden_outputs(&self) -> usize {
        self.0.hidden_outputs()
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.0.mutated_inputs()
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        self.0.initializer(input)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.0.cpu(context, inputs, outputs)?;
        with_float!(outputs[0].dtype, T => {
            let relu = Activation::Clamp(T::ZERO, T::HIGHEST);
            parallel::for_rows(outputs[0].data::<T>(), 1, 1, |_, values| relu.apply(values, 0));
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.0.gpu(gpu, context, inputs, outputs)?;
        gpu.set(&outputs[0], [&outputs[0]], |[x]| x.relu())
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let Some(norm) = self.norm() else { bail!("it has no gradient") };
        let operands = [g.grad(0), g.output(0)];
        let dy = g.formula(operands, |[dy, y]| select(y.gt(0.0), dy, 0.0))?;
        norm.gradient_from(g, dy)
    }

    fn for_inference(&self) -> Option<Op> {
        let norm = self.norm().filter(|norm| !norm.output_mean_var)?;
        Some(Op::internal("_contrib_BatchNormWithReLU", Rectified(Frozen(norm.clone()))))
    }
}

pub fn def() -> OpDef {
    OpDef::new("_contrib_BatchNormWithReLU", "BatchNorm, and then ReLU.", INPUTS, Rectified::<BatchNorm>)
}
