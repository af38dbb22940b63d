//! Operators that make, reshape, slice, index and reduce arrays.

mod choose;
mod coordinates;
mod cumulate;
mod diagonal;
mod expressions;
mod extreme;
mod fill;
mod histogram;
mod join;
mod join_parameters;
mod lookup;
mod narrow;
mod norm;
mod order;
mod pad;
mod permute;
mod product;
mod put;
mod range;
mod reduce;
mod repeat;
mod reshape;
mod rows;
pub mod rules;
mod slice;
mod sparse;
mod sums;
mod take;

pub use diagonal::{diagonal_shape, diagonal_window};
pub use extreme::{Along, ArgExtreme};
pub use fill::{Blank, blank};
pub use join::{Concat, SplitAt, Stack};
pub use lookup::Indexing;
use mxide_graph::OpDef;
pub use order::Ranked;
pub use permute::{Permuted, Permuting};
pub use range::Range;
pub use reduce::{Axes, Kind};
pub use repeat::{Repeated, Repeating};
pub use reshape::{comparable_sizes, keep_size, resolve_reshape, resolve_view, split_dim, squeezed_axes};
pub use rows::{Overflow, Rows, count_true, true_positions};
pub use slice::{Sliced, Slicing, resolve_slice, reversed};

pub fn operators() -> Vec<OpDef> {
    let families = [
        coordinates::operators(),
        cumulate::operators(),
        extreme::operators(),
        fill::operators(),
        expressions::operators(),
        join::operators(),
        order::operators(),
        permute::operators(),
        product::operators(),
        put::operators(),
        range::operators(),
        reduce::operators(),
        repeat::operators(),
        reshape::operators(),
        slice::operators(),
        take::operators(),
        vec![
            choose::Where::def(),
            diagonal::Diagonal::def(),
            histogram::Histogram::def(),
            norm::Norm::def(),
            pad::Pad::def(),
        ],
    ];
    families.into_iter().flatten().collect()
}
