//! Formulas over broadcast views, and their reductions. Most operators are a few of these.

use mxide_kernels::formula::{Expr, Program};
use mxide_kernels::reduce::Reduction;
use mxide_tensor::{DType, Result, Shape};

use crate::kernel::{Kernel, PACK, THREADS, are_large};
use crate::walk::Walk;
use crate::{Session, View, unsupported};

fn computed_in(program: &Program, operands: &[&View]) -> DType {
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
        formula: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<()> {
        self.evaluate(&Program::new(formula), &inputs.map(View::clone), std::slice::from_ref(output))
    }

    /// As [`set`](Self::set), into a temporary.
    pub fn compute<const N: usize>(
        &self,
        shape: impl Into<Shape>,
        dtype: DType,
        inputs: [&View; N],
        formula: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<View> {
        let output = self.temporary(shape, dtype)?;
        self.set(&output, inputs, formula).map(|()| output)
    }

    /// Folds a formula of the inputs over the axes that the dense `output` would be broadcast along to reach them.
    pub fn reduce<const N: usize>(
        &self,
        how: Reduction,
        output: &View,
        inputs: [&View; N],
        term: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<()> {
        self.fold(how, output, &inputs, &Program::new(term))
    }

    fn fold(&self, how: Reduction, output: &View, inputs: &[&View], program: &Program) -> Result<()> {
        let shape = inputs.iter().try_fold(output.shape.clone(), |shape, input| shape.broadcast(&input.shape))?;
        let kept_lens = std::iter::repeat_n(1, shape.len() - output.shape.len()).chain(output.shape.iter().copied());
        let (kept, folded): (Vec<_>, Vec<_>) = kept_lens.enumerate().partition(|&(axis, len)| len == shape[axis]);
        let order: Vec<_> = kept.iter().chain(&folded).map(|axis| axis.0).collect();
        let results = output.shape.size();
        let terms = shape.permuted(&order[kept.len()..]).size();
        if results == 0 {
            return Ok(());
        }
        // Neighbouring threads should read neighbouring elements.
        let is_along_rows = folded.last().map(|axis| axis.0) > kept.iter().rfind(|axis| axis.1 > 1).map(|axis| axis.0);
        let lanes = if terms < 64 {
            THREADS
        } else if is_along_rows {
            1
        } else {
            32
        };
        let blocks = results.div_ceil(lanes);
        // A long fold is shared among blocks, whose totals a second launch folds.
        let pieces = (terms * lanes / (32 * THREADS)).clamp(1, (1024 / blocks).max(1));

        let dtype = computed_in(program, &[inputs, &[output]].concat());
        let totals = if pieces == 1 { output.clone() } else { self.temporary([pieces, results], dtype)? };
        let mut kernel = Kernel::new(self, dtype, shape.size() >> 31 > 0 || are_large(inputs.iter().copied()));
        let body = Walk::new(program, inputs, &shape, &order, dtype)?.element(&mut kernel);
        let unbounded = if dtype == DType::I64 {
            ["(-0x7fffffffffffffffLL - 1)", "0x7fffffffffffffffLL"]
        } else {
            ["-UNBOUNDED", "UNBOUNDED"]
        };
        let (start, fold) = match how {
            Reduction::Sum => ("0", "a + b"),
            Reduction::Product => ("1", "a * b"),
            Reduction::Max => (unbounded[0], "a > b || a != a ? a : b"),
            Reduction::Min => (unbounded[1], "a < b || a != a ? a : b"),
        };
        kernel.line(format_args!("const auto term = [&](I i) {{\n{body}return v{};\n}};", program.result_steps()[0]));
        kernel.line(format_args!("const T start = {start};\nconst auto fold = [](T a, T b) {{ return {fold}; }};"));
        kernel.size("lanes", lanes).size("results", results).size("terms", terms).array(
            "totals",
            &totals,
            pieces * results,
        );
        kernel.line(include_str!("source/reduce.cu")).run([blocks, pieces])?;
        if pieces == 1 {
            Ok(())
        } else {
            self.fold(how, &output.reshaped([results]), &[&totals], &Program::new(|[x]| x))
        }
    }

    /// As [`reduce`](Self::reduce), into a temporary of the type that the first input is computed in.
    pub fn reduced<const N: usize>(
        &self,
        how: Reduction,
        kept: impl Into<Shape>,
        inputs: [&View; N],
        term: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<View> {
        let output = self.temporary(kept, inputs[0].dtype.as_number())?;
        self.reduce(how, &output, inputs, term).map(|()| output)
    }

    /// Waits to see that a condition holds everywhere. If it does not, the CPU takes over, and says what is wrong.
    pub fn require(&self, values: &View, condition: impl FnOnce(Expr) -> Expr) -> Result<()> {
        let least = self.temporary([1], DType::F64)?;
        self.reduce(Reduction::Min, &least, [values], |[x]| condition(x))?;
        if self.download(&least)?.view().data::<f64>()[0] == 0.0 { unsupported() } else { Ok(()) }
    }
}
