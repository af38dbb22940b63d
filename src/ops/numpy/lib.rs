//! The operators behind `mx.np` and `mx.npx`, apart from the samplers and the matrix factorisations.
//!
//! Their shapes always follow NumPy, with scalars and empty axes. Their types follow MXNet: float32 is the default,
//! and an integer never widens a float.

mod arrange;
mod building;
mod checks;
mod choose;
mod contraction;
mod count;
mod create;
mod delete;
mod diagonal;
mod difference;
mod einsum;
mod insert;
mod join;
mod mask;
mod pad;
mod percentile;
mod polynomial;
mod product;
mod promotion;
mod recipe;
mod reduce;
mod reshape;
mod statistics;
mod ufunc;
mod unique;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let families = [
        arrange::operators(),
        checks::operators(),
        choose::operators(),
        count::operators(),
        create::operators(),
        diagonal::operators(),
        difference::operators(),
        insert::operators(),
        join::operators(),
        mask::operators(),
        product::operators(),
        reduce::operators(),
        reshape::operators(),
        statistics::operators(),
        ufunc::operators(),
        vec![
            delete::Delete::def(),
            pad::def(),
            percentile::def(),
            polynomial::Polynomial::def(),
            unique::Unique::def(),
        ],
    ];
    families.into_iter().flatten().collect()
}
