//! Transforms, sketches, and the activations and losses that MXNet lacks.

mod activation;
mod arithmetic;
mod fourier;
mod gradients;
mod hawkes;
mod loss;
mod padding;
mod sketch;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let single = [activation::operator(), hawkes::Hawkes::def(), loss::Loss::def(), sketch::Sketch::def()];
    let groups =
        [single.into(), arithmetic::operators(), fourier::operators(), gradients::operators(), padding::operators()];
    groups.into_iter().flatten().collect()
}
