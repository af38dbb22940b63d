//! Leaves out the taps that only ever read padding, as most of a dilated filter's do on a small image.

use mxide_graph::builtin::{Gather, Kept};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::strided::Window;

/// The layer without those taps, and its weights, unless that would save little.
pub fn trimmed(graph: &mut Graph, conv: Convolution, weights: Value) -> Option<(Convolution, Value)> {
    let [depth, height, width] = conv.sliding.axes.map(|axis| axis.kernel);
    let mut window = Window::whole(&Shape::from([conv.weights_len() / conv.sliding.tap_count(), depth, height, width]));
    let mut smaller = conv;
    for (index, axis) in smaller.sliding.axes.iter_mut().enumerate() {
        let first;
        (first, *axis) = axis.trimmed();
        window = window.slice(1 + index, first, axis.kernel, 1);
    }
    let saves_a_third = 3 * smaller.sliding.tap_count() <= 2 * conv.sliding.tap_count();
    let spec = Spec::new(window.shape(), graph.dtype(weights));
    let used_taps = Kept { key: format!("taps {window:?}"), kernel: Gather(window) };
    saves_a_third.then(|| (smaller, graph.add_one("_gather", used_taps, &[weights], spec)))
}
