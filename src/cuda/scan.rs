//! Running sums. A long row is cut into pieces, each of which starts from the total of those before it.

use mxide_tensor::{DType, Result};

use crate::kernel::{Kernel, are_large};
use crate::teams::{Rows, WARP};
use crate::{Session, View};

const PIECE: usize = 1024;

enum Pass<'a> {
    /// Gives only each piece's total.
    Totals,
    /// Gives the running sums, from those of the totals if there are several pieces.
    Sums(Option<&'a View>),
}

fn summed_in(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { DType::I64 }
}

impl Session {
    /// Along the middle axis of three, from either end.
    pub fn running_sum(&self, input: &View, output: &View, is_backwards: bool) -> Result<()> {
        let pieces = input.shape[1].div_ceil(PIECE);
        if pieces <= 1 {
            return self.scan(Pass::Sums(None), input, output, is_backwards);
        }
        let totals = self.temporary(input.shape.with(1, pieces), summed_in(output.dtype))?;
        self.scan(Pass::Totals, input, &totals, is_backwards)?;
        // Each thread reads an element before it writes it, so this works in place.
        self.running_sum(&totals, &totals, false)?;
        self.scan(Pass::Sums(Some(&totals)), input, output, is_backwards)
    }

    fn scan(&self, pass: Pass, input: &View, output: &View, is_backwards: bool) -> Result<()> {
        let rows = Rows::of(input);
        let pieces = rows.len.div_ceil(PIECE);
        let jobs = rows.count() * pieces;
        let only_totals = matches!(pass, Pass::Totals);
        let mut kernel = Kernel::new(self, summed_in(output.dtype), are_large([input]));
        kernel.array("input", input, rows.size()).array("output", output, if only_totals { jobs } else { rows.size() });
        kernel.size("len", rows.len).size("inner", rows.inner).size("pieces", pieces);
        kernel.size("is_backwards", is_backwards.into()).constant("PIECE", PIECE).constant("ONLY_TOTALS", only_totals);
        if let Pass::Sums(Some(totals)) = pass {
            kernel.array("totals", totals, jobs).line("const auto total_through = [&](I job) { return totals[job]; };");
        } else {
            kernel.line("const auto total_through = [](I) { return T(0); };");
        }
        kernel.for_each_job(jobs, rows.team().min(WARP), include_str!("source/scan.cu"))
    }
}
