//! The sparse kernels that several families of operators share. An operator chooses one in [`Operator::sparse`].
//!
//! Which operators keep an array sparse is as in MXNet, since front ends offer fewer methods on sparse arrays.

mod cells;
mod product;
mod union;

pub use cells::{
    Cells, common_format, copy, if_zero_stays, keeps_zeros, on_cells, on_rows_of, on_stored_cells, sum_of_rows, zeros,
};
pub use product::product;

use crate::prelude::*;

/// Reads indices that must be below `len`.
pub fn checked_indices(indices: Tensor, len: usize) -> Result<Vec<i64>> {
    let has_nan = indices.dtype.is_float() && indices.cast::<f64>()?.iter().any(|index| index.is_nan());
    ensure!(!has_nan, Index: "an index is NaN");
    let indices = fallible::owned(indices.cast::<i64>()?)?;
    let outside = indices.iter().find(|&&index| index as usize >= len);
    ensure!(outside.is_none(), Index: "the index {} is outside 0..{len}", outside.unwrap_or(&0));
    Ok(indices)
}
