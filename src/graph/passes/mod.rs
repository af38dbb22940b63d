//! Rewrites of a [`Graph`]. None of them knows any particular operator.

mod fuse;
mod gradient;
mod layout;
mod reads;

pub use fuse::fuse_formulas;
pub use gradient::differentiate;
pub(crate) use gradient::differentiate_from;
pub use layout::move_channels_last;
use mxide_tensor::{Device, Result};
pub use reads::Call;
pub(crate) use reads::read_by_gradient;

use crate::{Graph, Registry};

/// Everything that speeds up a graph which will be neither trained nor differentiated.
/// The families' own passes pack weights for the CPU.
pub fn optimize_for_inference(graph: &mut Graph, device: Device) -> Result<()> {
    use_inference_twins(graph)?;
    move_channels_last(graph)?;
    for pass in Registry::global().inference_passes().iter().filter(|_| !device.is_gpu()) {
        pass(graph)?;
        graph.compact();
    }
    fuse_formulas(graph);
    Ok(())
}

/// What speeds up a graph before it is differentiated.
pub fn optimize_for_training(graph: &mut Graph) -> Result<()> {
    move_channels_last(graph)
}

fn use_inference_twins(graph: &mut Graph) -> Result<()> {
    let uses = graph.use_counts();
    graph.rewrite(|graph, index, node, inputs| {
        let Some(twin) = node.op.as_ref().and_then(|op| op.inference_twin()) else { return Ok(None) };
        let (visible, hidden) = (&node.outputs[..twin.output_count()], &uses[index][twin.output_count()..]);
        if hidden.iter().any(|&count| count > 0) {
            return Ok(None);
        }
        if twin.is_view() && *graph.spec(inputs[0]) == visible[0] {
            return Ok(Some(inputs[..1].into()));
        }
        graph.add_expanded(twin, inputs, visible).map(Some)
    })
}
