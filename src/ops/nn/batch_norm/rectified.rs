//! Batch normalisation followed by ReLU.

use mxide_graph::prelude::*;
use mxide_kernels::normalize::Then;

use super::{BatchNorm, Frozen, INPUTS};

const NAME: &str = "_contrib_BatchNormWithReLU";

/// [`BatchNorm`] or [`Frozen`], as a kernel that can do one thing more to each result.
pub trait Normalize {
    fn on_cpu<T: Float>(
        &self,
        context: &Context,
        inputs: &[Tensor],
        outputs: &mut [TensorMut],
        then: Then<T>,
    ) -> Result<()>;

    fn on_gpu(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        outputs: &[View],
        then: fn(Expr) -> Expr,
    ) -> Result<()>;
}

pub struct Rectified<N>(pub N);

impl<N: Operator> Rectified<N> {
    fn norm(&self) -> Option<&BatchNorm> {
        (&self.0 as &dyn std::any::Any).downcast_ref()
    }
}

impl<N: Operator> Signed for Rectified<N> {
    fn signature(&self) -> &dyn Signature {
        self.0.signature()
    }
}

impl<N: Operator + Normalize> Operator for Rectified<N> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        self.0.traits()
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let Some(norm) = self.norm() else { bail!("it has no gradient") };
        let operands = [g.grad(0), g.output(0)];
        let dy = g.expression(operands, |[dy, y]| dy * select(y.gt(0.0), 1.0, y))?;
        norm.gradient_from(g, dy)
    }

    fn for_inference(&self) -> Option<Op> {
        let norm = self.norm().filter(|norm| !norm.output_mean_var)?;
        Some(Op::internal(NAME, Rectified(Frozen(norm.clone()))))
    }

    fn recompute(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Value]) -> Result<Option<Value>> {
        self.0.recompute(graph, inputs, outputs)?.map(|y| graph.expression([y], |[y]| y.relu())).transpose()
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let moved = self.0.nhwc_twin(inputs)?.op;
        let op = match moved.downcast::<BatchNorm>() {
            Some(norm) => Op::internal(NAME, Rectified(norm.clone())),
            None => Op::internal(NAME, Rectified(Frozen(moved.downcast::<Frozen>()?.0.clone()))),
        };
        Some(NhwcTwin { op, images: 1 })
    }
}

impl<N: Normalize> Kernel for Rectified<N> {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.0.on_cpu::<T>(context, inputs, outputs, Then::Rectify))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.0.on_gpu(gpu, context, inputs, outputs, Expr::relu)
    }
}

pub fn def() -> OpDef {
    OpDef::new(NAME, "BatchNorm, and then ReLU.", INPUTS, Rectified::<BatchNorm>)
}
