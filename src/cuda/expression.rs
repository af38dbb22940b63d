//! Expressions over broadcast views. Most operators are a few of these, and of their reductions.

use mxide_kernels::expression::{Expr, Program};
use mxide_kernels::reduce::Reduction;
use mxide_tensor::{DType, Result, Shape};

use crate::kernel::{Kernel, PACK, THREADS, are_large};
use crate::walk::Walk;
use crate::{Session, View, unsupported};

pub fn computed_in(program: &Program, operands: &[&View]) -> DType {
    program.computed_in(operands.iter().map(|view| view.dtype))
}

impl Session {
    /// Computes the outputs, which have one shape, from inputs that broadcast to it. An output may be an input.
    pub fn evaluate(&self, program: &Program, inputs: &[View], outputs: &[View]) -> Result<()> {
        let shape = &outputs[0].shape;
        if shape.size() == 0 {
            return Ok(());
        }
        let operands: Vec<_> = inputs.iter().chain(outputs).collect();
        let order: Vec<_> = (0..shape.len()).collect();
        let dtype = computed_in(program, &operands);
        let walk = Walk::new(program, &operands, shape, &order, dtype)?;
        let mut kernel = Kernel::new(self, dtype, are_large(operands.iter().copied()));
        // Threads that move two bytes each cannot keep the memory busy.
        let has_halves = operands.iter().any(|view| view.dtype.size() == 2);
        if has_halves && shape.size() >= PACK * THREADS && walk.can_pack(inputs.len()) {
            let body = walk.by_packs(&mut kernel, inputs.len());
            return kernel.for_each(shape.size() / PACK, &body);
        }
        let body = walk.one_by_one(&mut kernel, inputs.len());
        kernel.for_each(shape.size(), &body)
    }

    pub fn set<const N: usize>(
        &self,
        output: &View,
        inputs: [&View; N],
        expression: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<()> {
        self.evaluate(&Program::new(expression), &inputs.map(View::clone), std::slice::from_ref(output))
    }

    /// As [`set`](Self::set), into a temporary.
    pub fn compute<const N: usize>(
        &self,
        shape: impl Into<Shape>,
        dtype: DType,
        inputs: [&View; N],
        expression: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<View> {
        let output = self.temporary(shape, dtype)?;
        self.set(&output, inputs, expression).map(|()| output)
    }

    /// Waits to see that a condition holds everywhere. If it does not, the CPU takes over, and says what is wrong.
    pub fn require(&self, values: &View, condition: impl FnOnce(Expr) -> Expr) -> Result<()> {
        let least = self.temporary([1], DType::F64)?;
        self.reduce(Reduction::Min, &least, [values], |[x]| condition(x))?;
        if self.download(&least)?.view().data::<f64>()[0] == 0.0 { unsupported() } else { Ok(()) }
    }
}
