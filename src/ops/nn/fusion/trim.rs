//! Leaves out the taps that only ever read padding, as most of a dilated filter's do on a small image.

use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution;
use mxide_kernels::strided::{Window, gather_tensor};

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
    saves_a_third.then(|| (smaller, graph.add_one("_gather", UsedTaps(window), &[weights], spec)))
}

struct UsedTaps(Window);

impl GivenOutputs for UsedTaps {}

impl Operator for UsedTaps {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for UsedTaps {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cache_key(&self) -> Option<String> {
        Some(format!("taps {:?}", self.0))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        gather_tensor(inputs[0], &self.0, &mut outputs[0]);
        Ok(())
    }
}
