//! The sparse kernels that only this family's operators use.

mod rows;
mod totals;

pub use rows::{concat, embedding, embedding_gradient, slice, take};
pub use totals::Total;
