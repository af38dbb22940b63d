//! Normalisation by the moving statistics, which it only reads.

use mxide_graph::prelude::*;
use mxide_kernels::normalize::Then;

use super::{BatchNorm, Normalize};

#[derive(Clone)]
pub struct Frozen(pub BatchNorm);

impl Frozen {
    pub(super) fn into_op(self) -> Op {
        Op::internal("BatchNorm", self)
    }
}

impl Signature for Frozen {
    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }
}

impl Operator for Frozen {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.axis(self.0.axis).ok()?, 1)
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        Some(NhwcTwin { op: Self(self.0.moved_last(&inputs[0].shape)?).into_op(), images: 1 })
    }
}

impl Kernel for Frozen {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.on_cpu::<T>(context, inputs, outputs, Then::Nothing))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.on_gpu(gpu, context, inputs, outputs, |y| y)
    }
}

impl Normalize for Frozen {
    fn on_cpu<T: Float>(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut], then: Then<T>) -> Result<()> {
        let [x, gamma, beta, means, variances] = [0, 1, 2, 3, 4].map(|input| inputs[input].data::<T>());
        let scales = self.0.scales(gamma, variances.iter().map(|&variance| self.0.inverse_deviation(variance)));
        self.0.channels(inputs[0].shape)?.affine(x, [means, &scales, beta], then, outputs[0].data());
        Ok(())
    }

    fn on_gpu(
        &self,
        gpu: &Session,
        _: &Context,
        inputs: &[View],
        outputs: &[View],
        then: fn(Expr) -> Expr,
    ) -> Result<()> {
        let lined = self.0.lined_up(&inputs[0].shape, &[inputs, outputs].concat())?;
        gpu.set(&lined[5], std::array::from_fn(|input| &lined[input]), |[x, gamma, beta, mean, variance]| {
            then((x - mean) * self.0.scale_of(gamma, self.0.inverse_of(variance)) + beta)
        })
    }
}
