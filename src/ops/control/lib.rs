//! Operators that run subgraphs: loops, branches, and a symbol's gradient.

mod body;
mod call;
mod cond;
mod foreach;
mod gradient;
mod while_loop;

pub use gradient::gradient_symbol;
use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    vec![
        foreach::def(),
        while_loop::def(),
        cond::def(),
        gradient::def(),
        call::def("_CachedOp"),
        call::def("_CachedOpThreadSafe"),
    ]
}
