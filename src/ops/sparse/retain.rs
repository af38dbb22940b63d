//! Keeps some rows of an array.

use mxide_graph::Outcome;
use mxide_graph::prelude::*;
use mxide_graph::sparse::checked_indices;
use mxide_tensor::Format::{Csr, RowSparse};
use mxide_tensor::SparseTensor;

operator! {
    /// A row-sparse array with only the rows of data that indices name.
    "_sparse_retain" ("data", "indices") => pub struct Retain {}
}

impl Signature for Retain {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(1, Some(DType::I64));
        dtypes.same([0], [0])
    }
}

impl Operator for Retain {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        ensure!(inputs[0].0 != Csr, "data must be row_sparse or dense, not csr");
        RowSparse.check(inputs[0].1)?;
        Ok(Some(SparseKernel::new(RowSparse, |call| {
            let mut rows = checked_indices(call.inputs[1].dense()?, call.outputs[0].shape[0])?;
            rows.sort_unstable();
            rows.dedup();
            let values = call.inputs[0].rows(&rows)?;
            SparseTensor::from_cells(RowSparse, call.outputs[0].clone(), &rows, values).map(Outcome::Sparse)
        })))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let operands = [g.grad(0), g.input(1)];
        g.set(0, |g| g.call("_sparse_retain", &[], &operands))
    }
}
