//! What the operators of this family's tables make of sparse inputs.

use mxide_graph::prelude::*;
use mxide_graph::sparse::{Cells, common_format, if_zero_stays, on_cells, on_rows_of, on_stored_cells, zeros};
use mxide_tensor::Format::{Csr, Dense, RowSparse};

#[derive(Clone, Copy)]
pub enum Sparsity {
    /// The result is dense.
    Lost,
    /// It has the inputs' common format, if zeros give zero.
    Kept,
    /// Only the cells that the input stores are computed.
    OnStored,
    /// Only the rows that a row-sparse first input stores are computed.
    OnStoredRows,
    /// Only the elements that a csr first input stores are computed, if the second is dense and no larger.
    Scaled,
    /// As `Kept`, and a dense array meets only the rows that a row-sparse one stores.
    Sum,
    /// As `Sum`, if the dense array comes first.
    Difference,
    /// Only the cells that both inputs store are computed.
    Product,
    /// It has the input's format, and stores nothing.
    Empty,
}

impl Sparsity {
    pub fn kernel(self, program: &Program, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(match (self, inputs) {
            (Self::Sum | Self::Difference, [(Dense, _), (RowSparse, _)]) => Some(on_rows_of(1, Dense, 0)),
            (Self::Sum, [(RowSparse, _), (Dense, _)]) => Some(on_rows_of(0, Dense, 1)),
            (Self::Kept | Self::Sum | Self::Difference, _) => if_zero_stays(program, inputs)?,
            (Self::OnStored, _) | (Self::OnStoredRows, [(RowSparse, _), _]) => on_stored_cells(inputs, 0),
            (Self::Scaled, [(Csr, matrix), (Dense, factors)]) => {
                let keeps_shape = matrix.shape.broadcast(&factors.shape)? == matrix.shape;
                on_stored_cells(inputs, 0).filter(|_| keeps_shape)
            }
            (Self::Product, [_, (Dense, _)]) => on_stored_cells(inputs, 0),
            (Self::Product, [(Dense, _), _]) => on_stored_cells(inputs, 1),
            (Self::Product, _) => common_format(inputs).map(|format| on_cells(format, Cells::InAll)),
            (Self::Empty, _) => common_format(inputs).map(zeros),
            (Self::Lost | Self::OnStoredRows | Self::Scaled, _) => None,
        })
    }
}

/// An expression on arrays of one shape.
pub struct Elementwise(pub Program, pub Sparsity);

impl Signature for Elementwise {}

impl Operator for Elementwise {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.1.kernel(&self.0, inputs)
    }
}
