//! Choosing between two arrays by a condition.

use mxide_graph::prelude::*;
use mxide_tensor::{Bool, convert};

use crate::rules::typed_but_for_indices;

operator! {
    /// x where condition is not 0, and y elsewhere. A vector of conditions chooses whole rows.
    "where" | "_sparse_where" ("condition", "x", "y") => pub struct Where {}
}

fn choose_elements<T: Element>(condition: Tensor, x: &[T], y: &[T], output: &mut [T]) {
    const TILE: usize = 1024;
    let size = condition.dtype.size();
    parallel::for_rows(output, 1, 2, |first, output| {
        let mut flags = [0; TILE];
        for (start, output) in (first..).step_by(TILE).zip(output.chunks_mut(TILE)) {
            let flags = &mut flags[..output.len()];
            convert(condition.dtype, &condition.bytes[start * size..][..flags.len() * size], DType::Bool, flags);
            // Copying one side first leaves a masked store, where a choice between two loads stays a branch.
            output.copy_from_slice(&y[start..][..flags.len()]);
            vectorized!(T, |_| for ((output, &flag), &x) in output.iter_mut().zip(&*flags).zip(&x[start..]) {
                if flag != 0 {
                    *output = x;
                }
            });
        }
    });
}

impl Signature for Where {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(condition) = shapes.input(0) else { return Ok(()) };
        shapes.same([1, 2], [0])?;
        let Some(x) = shapes.partial_input(1) else { return Ok(()) };
        if condition.len() == 1 && x.len() > 1 { shapes.set_input(0, [x[0]]) } else { shapes.all_same() }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(0, dtypes.input(1));
        typed_but_for_indices(dtypes, 0)
    }
}

impl Operator for Where {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (condition, dy) = (g.input(0), g.grad(0));
        let mut lined_up = g.shape(condition);
        lined_up.resize(g.shape(dy).len(), 1);
        let condition = g.reshape(condition, lined_up)?;
        g.set(1, |g| g.expression([dy, condition], |[dy, condition]| select(condition, dy, 0.0)))?;
        g.set(2, |g| g.expression([dy, condition], |[dy, condition]| select(condition, 0.0, dy)))
    }
}

impl Kernel for Where {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (condition, x, y) = (inputs[0], inputs[1], inputs[2]);
        if condition.shape.size() == x.shape.size() {
            with_bits!(x.dtype, T => choose_elements::<T>(condition, x.bits(), y.bits(), outputs[0].bits()));
            return Ok(());
        }
        let flags = condition.cast::<Bool>()?;
        let width = x.bytes.len() / flags.len();
        parallel::for_each_row(outputs[0].bytes, width, width / x.dtype.size(), |at, row| {
            row.copy_from_slice(&(if flags[at].0 != 0 { x } else { y }).bytes[at * width..][..width]);
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let count = inputs[0].shape.size();
        let flags = gpu.dense(&inputs[0].reshaped([count, 1]), DType::Bool)?;
        let [x, y, output] =
            [&inputs[1], &inputs[2], &outputs[0]].map(|view| view.reshaped([count, view.shape.size() / count]));
        gpu.set(&output, [&flags, &x, &y], |[flag, x, y]| select(flag, x, y))
    }
}
