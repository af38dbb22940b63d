//! Eight-bit layers, and the fused layers that the original saves.
//!
//! All of them are composites over three internal operators: a product of bytes, a rescaling, and arithmetic on ranges.

mod arithmetic;
mod attention;
mod convert;
mod entropy;
mod fused;
mod fusion;
mod layers;
mod outcome;
mod pack;
mod product;
mod recurrent;
mod rules;
mod scalar;
mod values;

pub use fusion::fusions;
use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let files = [
        arithmetic::operators,
        attention::operators,
        convert::operators,
        entropy::operators,
        fused::operators,
        layers::operators,
        recurrent::operators,
    ];
    files.iter().flat_map(|operators| operators()).collect()
}
