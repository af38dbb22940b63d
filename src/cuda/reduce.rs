//! Reductions of expressions over broadcast views.

use mxide_kernels::expression::{Expr, Program};
use mxide_kernels::reduce::Reduction;
use mxide_tensor::{DType, Result, Shape};

use crate::expression::computed_in;
use crate::kernel::{Kernel, PACK, THREADS, are_large};
use crate::teams::WARP;
use crate::walk::Walk;
use crate::{Session, View};

/// Below this many terms, a result is one thread's work.
const FEW_TERMS: usize = 64;

/// Defines `start`, and `fold` of two values.
fn define_fold(kernel: &mut Kernel, how: Reduction, dtype: DType) {
    let [lowest, highest] = if dtype == DType::I64 {
        ["(-0x7fffffffffffffffLL - 1)", "0x7fffffffffffffffLL"]
    } else {
        ["-UNBOUNDED", "UNBOUNDED"]
    };
    let (start, fold) = match how {
        Reduction::Sum => ("0", "a + b"),
        Reduction::Product => ("1", "a * b"),
        Reduction::Max => (lowest, "a > b || a != a ? a : b"),
        Reduction::Min => (highest, "a < b || a != a ? a : b"),
    };
    kernel.line(format_args!("const T start = {start};"));
    kernel.line(format_args!("const auto fold = [](T a, T b) {{ return {fold}; }};"));
}

impl Session {
    /// Folds an expression of the inputs over the axes that the dense `output` would be broadcast along to reach them.
    pub fn reduce<const N: usize>(
        &self,
        how: Reduction,
        output: &View,
        inputs: [&View; N],
        term: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<()> {
        self.fold(how, &[output], &inputs, &Program::new(term))
    }

    /// As [`reduce`](Self::reduce), for several expressions in one pass over the inputs. The outputs have one spec.
    pub fn reduce_together<const N: usize, const M: usize>(
        &self,
        how: Reduction,
        outputs: [&View; M],
        inputs: [&View; N],
        terms: impl FnOnce([Expr; N]) -> [Expr; M],
    ) -> Result<()> {
        assert!(outputs.iter().all(|output| output.spec() == outputs[0].spec()));
        let program = Program::trace(N, |inputs| terms(std::array::from_fn(|input| inputs[input])).into());
        self.fold(how, &outputs, &inputs, &program)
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

    /// The elements are walked in the order of memory: each result's terms in a row if the last axis is folded, and
    /// otherwise each term for all results. So a vector load holds either several terms or several results.
    fn fold(&self, how: Reduction, outputs: &[&View], inputs: &[&View], program: &Program) -> Result<()> {
        let kept_shape = &outputs[0].shape;
        let shape = inputs.iter().try_fold(kept_shape.clone(), |shape, input| shape.broadcast(&input.shape))?;
        let kept_lens =
            Shape::from_iter(std::iter::repeat_n(1, shape.len() - kept_shape.len()).chain(kept_shape.iter().copied()));
        let (kept, folded): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&axis| kept_lens[axis] == shape[axis]);
        let results = kept_shape.size();
        let terms = shape.permuted(&folded).size();
        if results == 0 {
            return Ok(());
        }
        let is_along_rows = folded.last() > kept.iter().rfind(|&&axis| shape[axis] > 1);
        let order = if is_along_rows { [kept, folded] } else { [folded, kept] }.concat();
        let dtype = computed_in(program, &[inputs, outputs].concat());
        let walk = Walk::new(program, inputs, &shape, &order, dtype)?;

        let row_len = if is_along_rows { terms } else { results };
        let is_packed = shape.size() >= PACK * THREADS && row_len.is_multiple_of(PACK) && walk.can_pack(inputs.len());
        let width = if is_packed { PACK } else { 1 };
        // A group is the results that one thread works on.
        let (group_len, terms_per_load) = if is_along_rows { (1, width) } else { (width, 1) };
        let groups = results / group_len;
        let loads = terms / terms_per_load;
        let (group_step, load_step) = if is_along_rows { (loads, 1) } else { (1, groups) };
        // Neighbouring threads should read neighbouring elements.
        let lanes = if terms < FEW_TERMS {
            THREADS
        } else if is_along_rows {
            1
        } else {
            groups.min(WARP).next_power_of_two()
        };
        let blocks = groups.div_ceil(lanes);
        // A long fold is shared among blocks, whose totals a second launch folds.
        let pieces = (terms * lanes / (32 * THREADS)).clamp(1, (1024 / blocks).max(1));
        // The last additions round the most, and are so few that f64 costs nothing.
        let totals_type = if matches!(how, Reduction::Sum) && dtype == DType::F32 { DType::F64 } else { dtype };
        let totals_for = |&output: &&View| match pieces {
            1 => Ok(output.clone()),
            _ => self.temporary([pieces, results], totals_type),
        };
        let totals: Vec<_> = outputs.iter().map(totals_for).collect::<Result<_>>()?;

        let mut kernel = Kernel::new(self, dtype, shape.size() >> 31 > 0 || are_large(inputs.iter().copied()));
        define_fold(&mut kernel, how, dtype);
        let results_in_order = program.result_steps().iter().enumerate();
        let visits: String =
            results_in_order.map(|(output, step)| format!("visit({output}, lane, v{step});\n")).collect();
        let body = if is_packed {
            walk.pack(&mut kernel, &visits)
        } else {
            format!("constexpr int lane = 0;\n{}{visits}", walk.element(&mut kernel))
        };
        kernel.line(format_args!("const auto read_terms = [&](I i, auto visit) {{\n{body}}};"));
        let names: Vec<_> = (0..totals.len()).map(|output| format!("totals{output}")).collect();
        for (name, totals) in names.iter().zip(&totals) {
            kernel.array(name, totals, pieces * results);
        }
        kernel.line(format_args!("const decltype(totals0) totals[] = {{{}}};", names.join(", ")));
        kernel.constant("OUTPUTS", outputs.len()).constant("GROUP", group_len);
        kernel.size("lanes", lanes).size("groups", groups).size("loads", loads);
        kernel.size("group_step", group_step).size("load_step", load_step);
        kernel.line(include_str!("source/reduce.cu")).run([blocks, pieces])?;
        if pieces == 1 {
            return Ok(());
        }

        let flat: Vec<_> = outputs.iter().map(|output| output.reshaped([results])).collect();
        let identity = Program::trace(totals.len(), |totals| totals.to_vec());
        self.fold(how, &Vec::from_iter(&flat), &Vec::from_iter(&totals), &identity)
    }
}
