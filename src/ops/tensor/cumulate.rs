//! Running sums.

use mxide_graph::prelude::*;
use mxide_tensor::f16;

use crate::norm::SUM_TYPES;
use crate::rules::{around, derive, product};
use crate::sums::wrapping_add;

params! {
    struct Along {
        /// The axis to sum along. By default the input is flattened.
        axis: Option<i32> = None,
        /// The result's type. By default it is the input's, or int64 for booleans.
        dtype: Option<TypeIn<SUM_TYPES>> = None,
    }
}

struct RunningSum {
    along: Along,
    is_backwards: bool,
}

impl RunningSum {
    fn sum<T: Number, Total: Number>(
        &self,
        input: Tensor,
        output: &mut TensorMut,
        round: impl Fn(Total) -> Total + Sync,
    ) -> Result<()> {
        if output.dtype == T::DTYPE {
            return self.accumulate::<T, Total>(input, output.data(), round);
        }
        let mut sums = Scratch::new(output.shape.size())?;
        self.accumulate::<T, Total>(input, &mut sums, round)?;
        output.store(&sums);
        Ok(())
    }

    /// Keeps the totals as `Total`, and rounds them at each step.
    fn accumulate<T: Number, Total: Number>(
        &self,
        input: Tensor,
        output: &mut [T],
        round: impl Fn(Total) -> Total + Sync,
    ) -> Result<()> {
        let ((_, len, inner), data) = (around(input.shape, self.along.axis)?, input.cast::<T>()?);
        let size = len * inner;
        parallel::try_for_rows(output, size, 2 * size, |first, output| {
            let mut totals = fallible::filled(Total::ZERO, inner)?;
            for (output, block) in output.chunks_mut(size).zip(data[first * size..].chunks(size)) {
                // A lone total stays in a register.
                if inner == 1 && !self.is_backwards {
                    let mut total = Total::ZERO;
                    for (sum, value) in output.iter_mut().zip(block) {
                        total = round(wrapping_add(total, value.cast()));
                        *sum = total.cast();
                    }
                    continue;
                }
                totals.fill(Total::ZERO);
                let rows = output.chunks_exact_mut(inner).zip(block.chunks_exact(inner));
                let add_row = |(sums, row): (&mut [T], &[T])| {
                    for ((sum, total), value) in sums.iter_mut().zip(&mut totals).zip(row) {
                        *total = round(wrapping_add(*total, value.cast()));
                        *sum = total.cast();
                    }
                };
                if self.is_backwards { rows.rev().for_each(add_row) } else { rows.for_each(add_row) }
            }
            Ok(())
        })
    }
}

impl Signature for RunningSum {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if self.along.axis.is_some() {
            shapes.all_same()?;
        }
        derive(shapes, |input| match self.along.axis {
            Some(axis) => input.axis(axis).map(|_| input.clone()),
            None => Ok([product(input)].into()),
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let natural = dtypes.input(0).map(|dtype| if dtype == DType::Bool { DType::I64 } else { dtype });
        self.along.dtype.map(|dtype| dtype.0).or(natural).map_or(Ok(()), |dtype| dtypes.set_output(0, dtype))
    }
}

impl Operator for RunningSum {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, opposite) = (g.grad(0), Self { along: self.along.clone(), is_backwards: !self.is_backwards });
        let spec = g.spec(dy).clone();
        g.set(0, |g| Ok(g.add_one("_np_cumsum", opposite, &[dy], spec)))
    }
}

impl Kernel for RunningSum {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (input, output) = (inputs[0], &mut outputs[0]);
        match output.dtype {
            // As in NumPy, which MXNet's tests compare with closely.
            DType::F16 if context.numpy => self.sum::<f32, f32>(input, output, |total| f16::from_f32(total).to_f32()),
            dtype if dtype.is_float() => with_float!(dtype, T => self.sum::<T, f64>(input, output, |total| total)),
            _ => self.sum::<i64, i64>(input, output, |total| total),
        }
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (outer, len, inner) = around(&inputs[0].shape, self.along.axis)?;
        let terms = gpu.dense(&inputs[0].reshaped([outer, len, inner]), outputs[0].dtype)?;
        gpu.running_sum(&terms, &outputs[0], self.is_backwards)
    }
}

pub fn operators() -> Vec<OpDef> {
    let build = |along| RunningSum { along, is_backwards: false };
    vec![OpDef::new("_np_cumsum cumsum", "The running sum along an axis.", &["a"], build)]
}
