//! The samplers of `mx.np.random` and `mx.npx.random`.

mod choice;
mod counts;
mod families;
mod sampler;

use mxide_graph::prelude::*;

pub fn operators() -> impl Iterator<Item = OpDef> {
    families::operators().into_iter().chain([choice::Choice::def(), counts::Counts::def()])
}

/// The shape that a `size` parameter asks for, which is a scalar's if there is none.
fn shape_of(size: &Option<Dims>) -> Result<Shape> {
    size.as_ref().map_or(Ok(Shape::default()), |size| size.sizes("size", 0))
}
