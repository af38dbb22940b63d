//! What an update makes of sparse arrays. Its first input is the weight, its second the gradient, and the rest states.

use mxide_graph::prelude::*;
use mxide_graph::sparse::on_rows_of;
use mxide_tensor::Format::{Csr, Dense, RowSparse};

/// When an update leaves alone the rows that a row-sparse gradient lacks.
#[derive(Clone, Copy)]
pub enum Laziness {
    Never,
    /// If the states are stored as the weight is.
    IfAlike,
    /// If the weight and the states are row-sparse too.
    IfAllRowSparse,
    Always,
}

impl Laziness {
    /// For an update with the parameter `lazy_update`.
    pub fn on_request(lazy_update: bool) -> Self {
        if lazy_update { Self::IfAlike } else { Self::Never }
    }

    /// Whether it is lazy or not, the result of a sparse gradient is stored as the weight is.
    pub fn kernel(self, inputs: &[Stored]) -> Option<SparseKernel> {
        let &[(weight @ (Dense | RowSparse), _), (gradient @ (Csr | RowSparse), _), ref states @ ..] = inputs else {
            return None;
        };
        let are_alike = states.iter().all(|&(state, _)| state == weight);
        let is_lazy = match self {
            Self::Never => false,
            Self::IfAlike => are_alike,
            Self::IfAllRowSparse => are_alike && weight == RowSparse,
            Self::Always => states.iter().all(|&(state, _)| state != Csr),
        };
        let skips_rows = is_lazy && gradient == RowSparse;
        Some(if skips_rows { on_rows_of(1, weight, 0) } else { SparseKernel::through_dense(weight) })
    }
}
