//! Sorts, selects and searches. NaN is the greatest number, and ties keep their order.

use mxide_kernels::expression::select;
use mxide_kernels::reduce::Reduction;
use mxide_tensor::{DType, Result};

use crate::kernel::{Kernel, are_large};
use crate::teams::Rows;
use crate::{Session, View};

/// Selecting takes a round for each result, in which one thread reads its share of the row. Past these, sorting is
/// less.
const MOST_SELECTED: usize = 64;
const MOST_READS_IN_TURN: usize = 1 << 16;

const PRECEDES: &str = "
const auto precedes = [&](T a, T b) {
  return is_ascending ? a < b || (b != b && a == a) : b < a || (a != a && b == b);
};";

const SEARCH: &str = "
const auto *const row = sorted + i / each * len;
I low = 0, high = len;
while (low < high) {
  const I middle = (low + high) / 2;
  if (T(widen(row[middle])) < T(widen(targets[i]))) low = middle + 1;
  else high = middle;
}
found[i] = low;";

impl Session {
    fn ordering_kernel(&self, values: &View, is_ascending: bool) -> Kernel<'_> {
        let mut kernel = Kernel::new(self, values.dtype.as_number(), are_large([values]));
        kernel.size("is_ascending", is_ascending.into()).line(PRECEDES);
        kernel
    }

    /// The positions that sort the last axis.
    pub(crate) fn order(&self, values: &View, is_ascending: bool) -> Result<View> {
        let values = self.dense(values, values.dtype)?;
        let len = values.shape[values.shape.len() - 1];
        let count = values.shape.size();
        let mut from = self.compute(&values.shape, DType::I64, [&View::positions([len])], |[at]| at)?;
        let mut to = self.temporary(&values.shape, DType::I64)?;
        for width in (0..).map(|pass| 1 << pass).take_while(|&width| width < len) {
            let mut kernel = self.ordering_kernel(&values, is_ascending);
            kernel.array("values", &values, count).array("from", &from, count).array("to", &to, count);
            kernel.size("len", len).size("width", width).for_each(count, include_str!("source/merge.cu"))?;
            std::mem::swap(&mut from, &mut to);
        }
        Ok(from)
    }

    /// The first `wanted` positions that sort the middle axis of three. They need not be dense.
    pub fn first_in_order(&self, values: &View, wanted: usize, is_ascending: bool) -> Result<View> {
        let rows = Rows::of(values);
        assert!(wanted <= rows.len);
        if wanted > MOST_SELECTED || wanted * rows.len / rows.team() > MOST_READS_IN_TURN {
            let order = self.order(&values.permuted(&[0, 2, 1]), is_ascending)?;
            return Ok(order.slice(2, 0, wanted).permuted(&[0, 2, 1]));
        }
        let positions = self.temporary(values.shape.with(1, wanted), DType::I64)?;
        let mut kernel = self.ordering_kernel(values, is_ascending);
        kernel.array("positions", &positions, rows.count() * wanted).size("wanted", wanted);
        kernel.for_each_row(values, None, include_str!("source/select.cu")).map(|()| positions)
    }

    /// The first position of the greatest or least of the middle axis of three. NaN beats every number.
    pub fn find_extreme(&self, how: Reduction, values: &View, output: &View) -> Result<()> {
        let kept = values.shape.with(1, 1);
        let len = values.shape[1];
        let extreme = self.reduced(how, &kept, [values], |[x]| x)?;
        let operands = [values, &extreme, &View::positions([len, 1])];
        self.reduce(Reduction::Min, &output.reshaped(kept), operands, |[x, extreme, at]| {
            select(x.eq(extreme) + x.ne(x), at, len as f64)
        })
    }

    /// For each target, how many of the same row of `sorted` are less. Both are matrices.
    pub fn search(&self, sorted: &View, targets: &View) -> Result<View> {
        let [rows, len] = sorted.shape[..] else { unreachable!("it is a matrix") };
        let each = targets.shape[1];
        let count = rows * each;
        let found = self.temporary([rows, each], DType::I64)?;
        let mut kernel = Kernel::new(self, sorted.dtype.as_number(), are_large([sorted, targets]));
        kernel.array("sorted", sorted, rows * len).array("targets", targets, count).array("found", &found, count);
        kernel.size("len", len).size("each", each).for_each(count, SEARCH).map(|()| found)
    }

    /// Those of a mask's elements that are not 0. It waits, to learn how many there are.
    pub fn true_positions(&self, mask: &View) -> Result<View> {
        let len = mask.shape.size();
        if len == 0 {
            return self.temporary([0], DType::I64);
        }
        let counts = self.compute([1, len, 1], DType::I64, [mask], |[flag]| flag.ne(0.0))?;
        self.running_sum(&counts, &counts, false)?;
        let count = self.download(&counts.part(len - 1, [1]))?.view().data::<i64>()[0] as usize;
        let ranks = self.compute([1, count], DType::I64, [&View::positions([count])], |[rank]| rank + 1.0)?;
        Ok(self.search(&counts.reshaped([1, len]), &ranks)?.reshaped([count]))
    }
}
