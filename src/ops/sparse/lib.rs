//! The operators that work only on sparse arrays, or only give them.

mod graphs;
mod inspect;
mod retain;
mod sampling;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    [vec![retain::Retain::def()], inspect::operators(), graphs::operators(), sampling::operators()]
        .into_iter()
        .flatten()
        .collect()
}
