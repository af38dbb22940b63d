//! Softmax and layer normalisation, each in one kernel.

use mxide_tensor::{DType, Result};

use crate::kernel::{Kernel, are_large};
use crate::teams::Rows;
use crate::{Session, View};

impl Session {
    /// Along the middle axis of three, of `x` times `scale`. Positions from a row's length on become 0.
    pub fn softmax(&self, x: &View, lengths: Option<&View>, scale: f64, is_log: bool, y: &View) -> Result<()> {
        let computed_in = if y.dtype == DType::F64 { DType::F64 } else { x.dtype.as_float() };
        let mut kernel = Kernel::new(self, computed_in, are_large([x]));
        kernel.number("sign", scale.signum()).number("magnitude", scale.abs()).constant("IS_LOG", is_log);
        let counted = match lengths {
            Some(lengths) => {
                kernel.array("lengths", lengths, Rows::of(x).count());
                "const I counted = widen(lengths[job]) > 0 ? widen(lengths[job]) : 0;\n"
            }
            None => "const I counted = len;\n",
        };
        kernel.for_each_row(x, Some(y), &[counted, include_str!("source/softmax.cu")].concat())
    }

    /// Along the last axis, which is as long as `gamma`. The last two outputs have an element for each row.
    pub fn layer_norm(&self, [x, gamma, beta]: [&View; 3], eps: f64, [y, means, deviations]: [&View; 3]) -> Result<()> {
        let len = gamma.shape.size();
        let count = means.shape.size();
        let mut kernel = Kernel::new(self, x.dtype.as_float(), are_large([x]));
        kernel.array("gamma", gamma, len).array("beta", beta, len).number("eps", eps);
        kernel.array("means", means, count).array("deviations", deviations, count);
        kernel.for_each_row(&x.reshaped([count, len, 1]), Some(y), include_str!("source/layer_norm.cu"))
    }
}
