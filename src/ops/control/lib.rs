//! Operators that run subgraphs: loops, branches, and a symbol's gradient.

mod body;
mod call;
mod cond;
mod foreach;
mod gradient;
mod while_loop;

use mxide_graph::builtin::Expression;
use mxide_graph::prelude::*;

pub fn operators() -> Vec<OpDef> {
    vec![
        foreach::def(),
        while_loop::def(),
        cond::def(),
        gradient::def(),
        OpDef::new("_NoGradient", "Zeros, where a graph has no gradient.", &[], |()| {
            Expression(Program::new(|[]| 0.0.into()))
        }),
        call::def("_CachedOp"),
        call::def("_CachedOpThreadSafe"),
    ]
}
