//! Random sampling.

mod dropout;
mod integers;
mod law;
mod samplers;
mod source;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let mut defs = vec![dropout::Dropout::def(), integers::RandInt::def()];
    defs.extend(samplers::operators());
    defs
}
