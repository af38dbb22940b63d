//! Linear algebra on the matrices in the last two axes.

mod batch;
#[allow(non_snake_case, reason = "a parameter is named UPLO")]
mod eigen;
mod factor;
mod inverse;
mod norm;
mod parts;
mod product;
mod singular;
mod small;
mod solve;
mod systems;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let families = [
        product::operators(),
        parts::operators(),
        solve::operators(),
        factor::operators(),
        inverse::operators(),
        eigen::operators(),
        singular::operators(),
        systems::operators(),
        norm::operators(),
    ];
    families.into_iter().flatten().collect()
}
