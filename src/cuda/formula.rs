//! Formulas over broadcast views, and their reductions. Most operators are a few of these.

use mxide_kernels::formula::{Binary, Expr, Program, Step};
use mxide_kernels::reduce::Reduction;
use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Element, Result, Shape, f16};

use crate::kernel::{Kernel, THREADS, are_large, c_type};
use crate::view::Source;
use crate::{Session, View, unsupported};

const EXACT: &str = "using exact::fabs, exact::floor, exact::ceil, exact::trunc, exact::round, exact::rint, \
                     exact::fmod, exact::copysign, exact::pow;";

/// The lengths of as few axes as all windows can share, and each window's strides along them.
fn joined(shape: &Shape, windows: &[Window]) -> Vec<(usize, Vec<isize>)> {
    let mut axes: Vec<(usize, Vec<isize>)> = Vec::new();
    for (axis, &len) in shape.iter().enumerate().filter(|(_, len)| **len != 1) {
        let strides: Vec<_> = windows.iter().map(|window| window.axes[axis].stride).collect();
        match axes.last_mut() {
            Some(outer) if outer.1.iter().zip(&strides).all(|(&outer, inner)| outer == inner * len as isize) => {
                *outer = (outer.0 * len, strides);
            }
            _ => axes.push((len, strides)),
        }
    }
    axes
}

/// Writes the statements that compute element `i` of a shape, whose axes are walked in `order`.
///
/// They leave each step in `v0`, `v1` and so on, and the offsets of the inputs and then the outputs in `at0`, `at1`.
fn element(
    kernel: &mut Kernel,
    program: &Program,
    operands: &[&View],
    shape: &Shape,
    order: &[usize],
    integers: bool,
) -> Result<String> {
    if program.steps().iter().any(|step| matches!(step, Step::Binary(Binary::Polygamma, ..))) {
        return unsupported();
    }
    let windows: Vec<_> = operands.iter().map(|view| view.fitted(shape).permute(order)).collect();
    let (axes, mut text) = (joined(&shape.permuted(order), &windows), String::from("I rest = i;\n"));
    for (axis, (len, _)) in axes.iter().enumerate().rev() {
        let len = kernel.word(*len as u64);
        text += &if axis == 0 {
            "const I p0 = rest;\n".into()
        } else {
            format!("const I p{axis} = rest % I({len});\nrest /= I({len});\n")
        };
    }
    for (index, window) in windows.iter().enumerate() {
        text += &format!("const I at{index} = I({})", kernel.word(window.offset as u64));
        for (axis, (_, strides)) in axes.iter().enumerate().filter(|(_, (_, strides))| strides[index] != 0) {
            text += &format!(" + p{axis} * I({})", kernel.word(strides[index] as u64));
        }
        text += ";\n";
    }
    // A float16 equals 0.1 only if that is rounded in the same way.
    let compares_halves =
        matches!(operands, [input, output] if (input.dtype, output.dtype) == (DType::F16, DType::Bool));
    let real = |kernel: &mut Kernel, value: f64| format!("__longlong_as_double({})", kernel.word(value.to_bits()));
    text += &program.cuda_statements(|step| match step {
        Step::Constant(value) if integers => kernel.word(value.get::<i64>() as u64),
        Step::Constant(value) => real(kernel, if compares_halves { value.get::<f16>().cast() } else { value.get() }),
        Step::Input(input) => match (operands[input].source, c_type(operands[input].dtype)) {
            (Source::Memory(address), name) => format!("widen((({name} *){})[at{input}])", kernel.word(address)),
            (Source::Position, _) => format!("at{input}"),
            (Source::Uniform(key), name) => format!("uniform({name}(), {}, at{input})", kernel.word(key)),
            (Source::Number(value), _) => real(kernel, value),
        },
        _ => unreachable!("only inputs and constants come from outside"),
    });
    Ok(if integers { format!("{EXACT}\n{text}") } else { text })
}

fn computed_in(program: &Program, operands: &[&View]) -> DType {
    program.computed_in(operands.iter().map(|view| view.dtype))
}

impl Session<'_> {
    /// Computes the outputs, which have one shape, from inputs that broadcast to it. An output may be an input.
    pub fn evaluate(&self, program: &Program, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (shape, operands) = (&outputs[0].shape, inputs.iter().chain(outputs).collect::<Vec<_>>());
        if shape.size() == 0 {
            return Ok(());
        }
        let (dtype, order) = (computed_in(program, &operands), (0..shape.len()).collect::<Vec<_>>());
        let mut kernel = Kernel::new(dtype, are_large(operands.iter().copied()));
        let mut body = element(&mut kernel, program, &operands, shape, &order, dtype == DType::I64)?;
        for ((index, output), step) in (inputs.len()..).zip(outputs).zip(program.result_steps()) {
            let Source::Memory(address) = output.source else { unreachable!("an output has memory") };
            body += &format!("store(({} *){} + at{index}, v{step});\n", c_type(output.dtype), kernel.word(address));
        }
        kernel.for_each(self, shape.size(), &body)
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
        let (results, terms) = (output.shape.size(), shape.permuted(&order[kept.len()..]).size());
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
        let pieces = (terms * lanes / (32 * THREADS)).clamp(1, (1024 / blocks).max(1));

        let dtype = computed_in(program, &[inputs, &[output]].concat());
        let totals = if pieces == 1 { output.clone() } else { self.temporary([pieces, results], dtype)? };
        let mut kernel = Kernel::new(dtype, shape.size() >> 31 > 0 || are_large(inputs.iter().copied()));
        let body = element(&mut kernel, program, inputs, &shape, &order, dtype == DType::I64)?;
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
        kernel.size("lanes", lanes).size("results", results).size("terms", terms).array("totals", &totals);
        kernel.line(include_str!("source/reduce.cu")).run(self, [blocks, pieces])?;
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
