//! Writes the source that applies an expression to strided views.

use std::fmt::Display;

use mxide_kernels::expression::{Binary, Program, Step};
use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Element, Result, Shape, f16};

use crate::kernel::{Kernel, PACK, c_type, is_aligned};
use crate::view::Source;
use crate::{View, unsupported};

const EXACT: &str = "using exact::fabs, exact::floor, exact::ceil, exact::trunc, exact::round, exact::rint, \
                     exact::fmod, exact::copysign, exact::pow;";

/// The lengths of as few axes as all windows can share, and each window's strides along them.
pub fn joined(shape: &Shape, windows: &[Window]) -> Vec<(usize, Vec<isize>)> {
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

/// An expression over the elements of a shape. Each operand is reached through its own window, and so stays within it.
pub struct Walk<'a> {
    program: &'a Program,
    /// The inputs, and then any outputs.
    operands: &'a [&'a View],
    windows: Vec<Window>,
    axes: Vec<(usize, Vec<isize>)>,
    computed_in: DType,
}

impl<'a> Walk<'a> {
    /// The shape's axes are walked in `order`.
    pub fn new(
        program: &'a Program,
        operands: &'a [&'a View],
        shape: &Shape,
        order: &[usize],
        computed_in: DType,
    ) -> Result<Self> {
        if program.steps().iter().any(|step| matches!(step, Step::Binary(Binary::Polygamma, ..))) {
            return unsupported();
        }
        let windows: Vec<_> = operands.iter().map(|view| view.fitted(shape).permute(order)).collect();
        let axes = joined(&shape.permuted(order), &windows);
        Ok(Self { program, operands, windows, axes, computed_in })
    }

    fn last_stride(&self, operand: usize) -> isize {
        self.axes.last().map_or(0, |(_, strides)| strides[operand])
    }

    /// Whether each operand's neighbours along the last axis are either one aligned pack, or an input's one element.
    pub fn can_pack(&self, input_count: usize) -> bool {
        let Some(((len, _), outer)) = self.axes.split_last() else { return false };
        let is_packed = |operand: usize| {
            let view = self.operands[operand];
            let stays_aligned = outer.iter().all(|(_, strides)| strides[operand] % PACK as isize == 0);
            self.last_stride(operand) == 1 && view.has_memory() && is_aligned(view) && stays_aligned
        };
        let is_repeated = |operand: usize| operand < input_count && self.last_stride(operand) == 0;
        len.is_multiple_of(PACK) && (0..self.operands.len()).all(|operand| is_packed(operand) || is_repeated(operand))
    }

    /// Statements that leave the operands' offsets for an element in `at0`, `at1` and so on.
    fn offsets(&self, kernel: &mut Kernel, element: &str) -> String {
        let mut text = format!("I rest = {element};\n");
        for (axis, (len, _)) in self.axes.iter().enumerate().rev() {
            if axis == 0 {
                text += "const I p0 = rest;\n";
            } else {
                let len = kernel.word(*len as u64);
                text += &format!("const I p{axis} = rest % I({len});\nrest /= I({len});\n");
            }
        }
        for (operand, window) in self.windows.iter().enumerate() {
            let start =
                if self.operands[operand].has_memory() { "0".into() } else { kernel.word(window.offset as u64) };
            text += &format!("const S at{operand} = I({start})");
            for (axis, (_, strides)) in self.axes.iter().enumerate().filter(|(_, (_, strides))| strides[operand] != 0) {
                text += &format!(" + p{axis} * I({})", kernel.word(strides[operand] as u64));
            }
            text += ";\n";
        }
        text
    }

    /// Statements that leave each step in `v0`, `v1` and so on. `load` writes an element of an input that has memory.
    fn steps(&self, kernel: &mut Kernel, mut load: impl FnMut(&mut Kernel, usize) -> String) -> String {
        let has_integers = self.computed_in == DType::I64;
        // A float16 equals 0.1 only if that is rounded in the same way.
        let compares_halves =
            matches!(self.operands, [input, output] if input.dtype == DType::F16 && output.dtype == DType::Bool);
        let text = self.program.cuda_statements(|step| match step {
            Step::Constant(value) if has_integers => kernel.word(value.get::<i64>() as u64),
            Step::Constant(value) if compares_halves => kernel.real(value.get::<f16>().cast()),
            Step::Constant(value) => kernel.real(value.get()),
            Step::Input(input) => match *self.operands[input].source() {
                Source::Memory { .. } => format!("widen({})", load(kernel, input)),
                Source::Position => format!("at{input}"),
                Source::Uniform(key) => {
                    format!("uniform({}(), {}, at{input})", c_type(self.operands[input].dtype), kernel.word(key))
                }
                Source::Number(value) => kernel.real(value),
            },
            _ => unreachable!("only inputs and constants come from outside"),
        });
        if has_integers { format!("{EXACT}\n{text}") } else { text }
    }

    /// The offsets and the steps of element `i`.
    pub fn element(&self, kernel: &mut Kernel) -> String {
        let offsets = self.offsets(kernel, "i");
        offsets + &self.steps(kernel, |kernel, input| format!("{}[at{input}]", kernel.pointer(self.operands[input])))
    }

    /// Each output, and the step that it gets.
    fn results(&self, input_count: usize) -> impl Iterator<Item = (usize, impl Display)> {
        (input_count..self.operands.len()).zip(self.program.result_steps())
    }

    /// Computes and stores element `i`.
    pub fn one_by_one(&self, kernel: &mut Kernel, input_count: usize) -> String {
        let mut text = self.element(kernel);
        for (output, step) in self.results(input_count) {
            text += &format!("store({} + at{output}, v{step});\n", kernel.pointer(self.operands[output]));
        }
        text
    }

    /// Loads the inputs of pack `i`, and computes its elements. `each` follows the steps of each, with its `lane`.
    pub fn pack(&self, kernel: &mut Kernel, each: &str) -> String {
        let mut before = self.offsets(kernel, &format!("i * {PACK}"));
        let mut loads = 0;
        let steps = self.steps(kernel, |kernel, input| {
            let pointer = kernel.pointer(self.operands[input]);
            if self.last_stride(input) == 0 {
                return format!("{pointer}[at{input}]");
            }
            loads += 1;
            before += &format!("const auto pack{loads} = load_pack<{PACK}>({pointer} + at{input});\n");
            format!("pack{loads}.items[lane]")
        });
        format!("{before}#pragma unroll\nfor (int lane = 0; lane < {PACK}; lane++) {{\n{steps}{each}}}\n")
    }

    /// Computes and stores pack `i`.
    pub fn by_packs(&self, kernel: &mut Kernel, input_count: usize) -> String {
        let mut before = String::new();
        let mut lanes = String::new();
        let mut after = String::new();
        for (output, step) in self.results(input_count) {
            let view = self.operands[output];
            before += &format!("Pack<{}, {PACK}> result{output};\n", c_type(view.dtype));
            lanes += &format!("store(result{output}.items + lane, v{step});\n");
            after += &format!("store_pack({} + at{output}, result{output});\n", kernel.pointer(view));
        }
        before + &self.pack(kernel, &lanes) + &after
    }
}
