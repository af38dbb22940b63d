//! Reads and writes rows by their positions.

use mxide_tensor::{DType, Result, Tensor, TryGrow};

use crate::kernel::{Kernel, are_large};
use crate::settings::IS_DETERMINISTIC;
use crate::{Session, View};

/// Pairs element `i` of the part with element `at` of the whole.
const AS_GIVEN: &str = "
const u64 row = positions[i / width % chosen];
if (row >= rows) continue;
const I at = (i / width / chosen * rows + I(row)) * width + i % width;
";

/// Gives element `at` of the whole to one thread, for which `for_terms` visits the part's elements in order.
const BY_ROW: &str = "
const I rank = i / width % chosen, block = i / width / chosen, column = i % width;
const u64 row = positions[order[rank]];
if (row >= rows || (rank > 0 && positions[order[rank - 1]] == row)) continue;
const I at = (block * rows + I(row)) * width + column;
const auto for_terms = [&](auto visit) {
  for (I next = rank; next < chosen && positions[order[next]] == row; next++) {
    visit(part[(block * chosen + I(order[next])) * width + column]);
  }
};
";

/// Each target is a weighted sum of sources.
const BLEND: &str = "
T total = 0;
for (I tap = starts[i / run % targets]; tap < starts[i / run % targets + 1]; tap++) {
  total += T(terms[2 * tap + 1]) * widen(input[(i / run / targets * sources + I(terms[2 * tap])) * run + i % run]);
}
store(output + i, total);";

/// In these, `whole` has the shape (blocks, rows, width), and `part` has a row for each of the `positions`. A position
/// that is out of range is passed over.
impl Session {
    fn on_rows(&self, [whole, positions, part]: [&View; 3], is_by_row: bool, statement: &str) -> Result<()> {
        let chosen = positions.shape.size();
        let positions = self.dense(positions, DType::I64)?.reshaped([chosen]);
        let count = whole.shape.with(1, chosen).size();
        let mut kernel = Kernel::new(self, whole.dtype.as_number(), are_large([whole, part]));
        kernel.array("whole", whole, whole.shape.size()).array("part", part, count);
        kernel.array("positions", &positions, chosen).size("chosen", chosen);
        kernel.size("rows", whole.shape[1]).size("width", whole.shape[2]);
        if !is_by_row {
            return kernel.for_each(count, &[AS_GIVEN, statement].concat());
        }
        kernel.array("order", &self.order(&positions, true)?, chosen).for_each(count, &[BY_ROW, statement].concat())
    }

    pub fn take_rows(&self, whole: &View, positions: &View, part: &View) -> Result<()> {
        self.on_rows([whole, positions, part], false, "part[i] = whole[at];")
    }

    /// Of two writes to one row, either may win, unless results must be deterministic. Then the last does.
    pub fn put_rows(&self, part: &View, positions: &View, whole: &View) -> Result<()> {
        if *IS_DETERMINISTIC {
            return self.on_rows([whole, positions, part], true, "for_terms([&](auto term) { whole[at] = term; });");
        }
        self.on_rows([whole, positions, part], false, "whole[at] = part[i];")
    }

    /// Sets `whole` to zeros plus the rows, which are added in no fixed order unless results must be deterministic.
    pub fn sum_rows(&self, part: &View, positions: &View, whole: &View) -> Result<()> {
        let statement = if *IS_DETERMINISTIC {
            "for_terms([&](auto term) { whole[at] += T(widen(term)); });"
        } else {
            "add_atomically(whole + at, T(widen(part[i])));"
        };
        self.accumulate(whole, |sums| self.on_rows([sums, positions, part], *IS_DETERMINISTIC, statement))
    }

    /// Has `add` add to zeros, of a type that is wide enough, and leaves the sums in `target`.
    pub(crate) fn accumulate(&self, target: &View, add: impl FnOnce(&View) -> Result<()>) -> Result<()> {
        let wide = target.dtype.as_number();
        let sums = if wide == target.dtype { target.clone() } else { self.temporary(&target.shape, wide)? };
        self.clear(&sums)?;
        add(&sums)?;
        self.copy(&sums, target)
    }

    /// Each target along the middle axis of three is a weighted sum of its sources.
    pub fn blend(&self, input: &View, taps: &[Vec<(usize, f64)>], output: &View) -> Result<()> {
        let mut starts = vec![0];
        let mut terms = Vec::new();
        for taps in taps {
            assert!(taps.iter().all(|&(source, _)| source < input.shape[1]));
            terms.try_extend(taps.iter().flat_map(|&(source, weight)| [source as f64, weight]))?;
            starts.try_push(terms.len() as i64 / 2)?;
        }
        let count = input.shape.with(1, taps.len()).size();
        let mut kernel = Kernel::new(self, input.dtype.as_float(), are_large([input, output]));
        kernel.array("starts", &self.upload(Tensor::of(&[starts.len()].into(), &starts))?, starts.len());
        kernel.array("terms", &self.upload(Tensor::of(&[terms.len()].into(), &terms))?, terms.len());
        kernel.array("input", input, input.shape.size()).array("output", output, count);
        kernel.size("sources", input.shape[1]).size("targets", taps.len()).size("run", input.shape[2]);
        kernel.for_each(count, BLEND)
    }
}
