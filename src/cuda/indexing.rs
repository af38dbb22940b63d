//! Kernels whose threads find their own way: rows by position, orders, running sums and rejection sampling.

use mxide_kernels::formula::select;
use mxide_kernels::reduce::Reduction;
use mxide_tensor::{DType, Result, Shape, Tensor};

use crate::kernel::{Kernel, are_large};
use crate::{Session, View};

/// Marsaglia and Tsang's method, as on the CPU.
const GAMMA: &str = "
u64 draws = u64(i) << 8;
const auto next = [&] { return 1 - uniform(0.0, key, draws++); };
const double alpha = samples[i], centre = (alpha < 1 ? alpha + 1 : alpha) - 1.0 / 3;
const double boost = alpha < 1 ? pow(next(), 1 / alpha) : 1;
for (int tries = 0; tries < 80; tries++) {
  const double radius = sqrt(-2 * log(next())), deviate = radius * cos(6.283185307179586 * next());
  const double root = 1 + deviate / sqrt(9 * centre), cube = root * root * root;
  samples[i] = centre * fabs(cube) * boost;
  if (cube > 0 && log(next()) < 0.5 * deviate * deviate + centre * (1 - cube + log(cube))) break;
}";

impl Session<'_> {
    /// `whole` has the shape (blocks, rows, width). `part` has a row for each of the `positions`, which are in range.
    fn on_rows(&self, whole: &View, positions: &View, part: &View, statement: &str) -> Result<()> {
        let (positions, mut kernel) =
            (self.dense(positions, DType::I64)?, Kernel::new(whole.dtype.as_number(), are_large([whole, part])));
        assert_eq!(part.shape.size(), whole.shape[0] * positions.shape.size() * whole.shape[2]);
        kernel.array("whole", whole).array("positions", &positions).array("part", part);
        kernel.size("rows", whole.shape[1]).size("width", whole.shape[2]).size("chosen", positions.shape.size());
        let at = "const I at = (i / width / chosen * rows + positions[i / width % chosen]) * width + i % width;";
        kernel.for_each(self, part.shape.size(), &format!("{at}\n{statement}"))
    }

    pub fn take_rows(&self, whole: &View, positions: &View, part: &View) -> Result<()> {
        self.on_rows(whole, positions, part, "part[i] = whole[at];")
    }

    /// Of two writes to one row, either may win.
    pub fn put_rows(&self, part: &View, positions: &View, whole: &View) -> Result<()> {
        self.on_rows(whole, positions, part, "whole[at] = part[i];")
    }

    /// Sets `whole` to zeros plus the rows, which are added in no fixed order.
    pub fn sum_rows(&self, part: &View, positions: &View, whole: &View) -> Result<()> {
        let wide = whole.dtype.as_number();
        let sums = if wide == whole.dtype { whole.clone() } else { self.temporary(&whole.shape, wide)? };
        self.clear(&sums)?;
        self.on_rows(&sums, positions, part, "add_atomically(whole + at, T(widen(part[i])));")?;
        self.copy(&sums, whole)
    }

    /// The positions that sort the last axis. NaN is the greatest, and ties keep their order.
    pub fn order(&self, values: &View, is_ascending: bool) -> Result<View> {
        let (values, len) = (self.dense(values, values.dtype)?, values.shape[values.shape.len() - 1]);
        let mut from = self.compute(&values.shape, DType::I64, [&View::positions([len])], |[at]| at)?;
        let mut to = self.temporary(&values.shape, DType::I64)?;
        for width in (0..).map(|pass| 1 << pass).take_while(|&width| width < len) {
            let mut kernel = Kernel::new(values.dtype.as_number(), true);
            kernel.array("values", &values).array("from", &from).array("to", &to).size("len", len).size("width", width);
            kernel.size("is_ascending", is_ascending.into()).for_each(
                self,
                values.shape.size(),
                include_str!("source/merge.cu"),
            )?;
            std::mem::swap(&mut from, &mut to);
        }
        Ok(from)
    }

    /// The first position of the greatest or least of the middle axis of three. NaN beats every number.
    pub fn find_extreme(&self, how: Reduction, values: &View, output: &View) -> Result<()> {
        let (kept, len) = (values.shape.with(1, 1), values.shape[1]);
        let (extreme, positions) = (self.reduced(how, &kept, [values], |[x]| x)?, View::positions([len, 1]));
        self.reduce(Reduction::Min, &output.reshaped(kept), [values, &extreme, &positions], |[x, extreme, at]| {
            select(x.eq(extreme) + x.ne(x), at, len as f64)
        })
    }

    /// Along the middle axis of three, from either end.
    pub fn running_sum(&self, input: &View, output: &View, is_backwards: bool) -> Result<()> {
        let body = "
T total = 0;
for (I step = 0; step < len; step++) {
  const I at = (i / inner * len + (is_backwards ? len - 1 - step : step)) * inner + i % inner;
  store(output + at, total += T(widen(input[at])));
}";
        let wide = if output.dtype.is_float() { DType::F64 } else { DType::I64 };
        let (mut kernel, shape) = (Kernel::new(wide, are_large([input])), &input.shape);
        kernel.array("input", input).array("output", output).size("len", shape[1]).size("inner", shape[2]);
        kernel.size("is_backwards", is_backwards.into()).for_each(self, shape[0] * shape[2], body)
    }

    /// Each target along the middle axis of three is a weighted sum of its sources.
    pub fn blend(&self, input: &View, taps: &[Vec<(usize, f64)>], output: &View) -> Result<()> {
        let body = "
T total = 0;
for (I tap = starts[i / run % targets]; tap < starts[i / run % targets + 1]; tap++) {
  total += T(terms[2 * tap + 1]) * widen(input[(i / run / targets * sources + I(terms[2 * tap])) * run + i % run]);
}
store(output + i, total);";
        let (mut starts, mut terms) = (vec![0], Vec::new());
        for taps in taps {
            terms.extend(taps.iter().flat_map(|&(source, weight)| [source as f64, weight]));
            starts.push(terms.len() as i64 / 2);
        }
        let mut kernel = Kernel::new(input.dtype.as_float(), are_large([input, output]));
        kernel.array("starts", &self.upload(Tensor::of(&[starts.len()].into(), &starts))?).array("input", input);
        kernel.array("terms", &self.upload(Tensor::of(&[terms.len()].into(), &terms))?).array("output", output);
        kernel.size("sources", input.shape[1]).size("targets", taps.len()).size("run", input.shape[2]);
        kernel.for_each(self, output.shape.size(), body)
    }

    /// A sample of the gamma distribution, with scale 1, for each of the shape parameters.
    pub fn gamma_samples(&self, key: u64, alpha: &View, shape: &Shape) -> Result<View> {
        self.is_repeatable.set(false);
        let samples = self.compute(shape, DType::F64, [alpha], |[alpha]| alpha)?;
        Kernel::new(DType::F64, true).array("samples", &samples).size("key", key as usize).for_each(
            self,
            shape.size(),
            GAMMA,
        )?;
        Ok(samples)
    }
}
