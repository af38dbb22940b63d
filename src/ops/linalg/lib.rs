//! Linear algebra on the matrices in the last two axes.

mod batch;
mod factor;
mod inverse;
mod parts;
mod product;
mod solve;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let families =
        [product::operators(), parts::operators(), solve::operators(), factor::operators(), inverse::operators()];
    families.into_iter().flatten().collect()
}
