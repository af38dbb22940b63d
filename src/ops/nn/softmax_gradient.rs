//! The gradient of a softmax or of its logarithm, in one pass over each row.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;

/// Reads the gradient that arrives, and the softmax's output.
#[derive(Clone, Copy)]
pub struct SoftmaxGradient {
    pub axis: usize,
    pub scale: f64,
    pub is_log: bool,
}

impl SoftmaxGradient {
    pub fn add_to(self, graph: &mut Graph, dy: Value, y: Value) -> Result<Value> {
        let spec = graph.spec(y).clone();
        let has_kernel = spec.shape.size_of(self.axis + 1..) == 1 && spec.dtype == spec.dtype.as_float();
        if has_kernel { Ok(graph.add_one("softmax", self, &[dy, y], spec)) } else { self.define(graph, dy, y) }
    }

    /// What each element adds to its row's total.
    fn term(self, [dy, y]: [Expr; 2]) -> Expr {
        if self.is_log { dy } else { dy * y }
    }

    fn result(self, [dy, y, total]: [Expr; 3]) -> Expr {
        if self.is_log { (dy - y.exp() * total) * self.scale } else { y * (dy - total) * self.scale }
    }

    fn define(self, graph: &mut Graph, dy: Value, y: Value) -> Result<Value> {
        let wide = Spec::new(graph.shape(y), graph.dtype(y).as_float());
        let rows = wide.shape.with(self.axis, 1);
        let terms = graph.program(Program::new(|operands| self.term(operands)), &[dy, y], wide);
        let total = graph.sum_to(terms, rows)?;
        graph.expression([dy, y, total], |operands| self.result(operands))
    }

    fn run<T: Float>(self, dy: &[T], y: &[T], len: usize, dx: &mut [T]) {
        let scale = T::of_f64(self.scale);
        parallel::for_rows(dx, len, 3 * len, |first, dx| {
            let given = dy[first * len..].chunks(len).zip(y[first * len..].chunks(len));
            vectorized!(T, |maths| for (dx, (dy, y)) in dx.chunks_mut(len).zip(given) {
                let elements = dx.iter_mut().zip(dy.iter().zip(y));
                if self.is_log {
                    let total = T::of_f64(maths.long_sum((dy, y), |dy, _| dy));
                    for (dx, (&dy, &y)) in elements {
                        *dx = (dy - maths.exp(y) * total) * scale;
                    }
                } else {
                    let total = T::of_f64(maths.long_sum((dy, y), |dy, y| dy * y));
                    for (dx, (&dy, &y)) in elements {
                        *dx = y * (dy - total) * scale;
                    }
                }
            });
        });
    }
}

impl GivenOutputs for SoftmaxGradient {}

impl Operator for SoftmaxGradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_expansion(|graph, inputs, _| self.define(graph, inputs[0], inputs[1]).map(Value::alone))
    }
}

impl Kernel for SoftmaxGradient {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let len = inputs[1].shape[self.axis];
        with_float!(inputs[1].dtype, T => self.run::<T>(inputs[0].data(), inputs[1].data(), len, outputs[0].data()));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (dy, y) = (&inputs[0], &inputs[1]);
        let total = gpu.temporary(y.shape.with(self.axis, 1), y.dtype)?;
        gpu.reduce(Reduction::Sum, &total, [dy, y], |operands| self.term(operands))?;
        gpu.set(&outputs[0], [dy, y, &total], |operands| self.result(operands))
    }
}
