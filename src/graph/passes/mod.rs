//! Rewrites of a [`Graph`]. None of them knows any particular operator.

mod adding;
mod checkpoints;
mod fuse;
mod gradient;
mod layout;
mod reads;
mod split;
mod widen;

pub use adding::add_in_place;
pub use checkpoints::Checkpoints;
pub use fuse::fuse_expressions;
pub use gradient::{Rule, differentiate, differentiate_by};
use layout::propagate_nhwc;
pub use layout::{comes_from_nhwc, to_last};
use mxide_tensor::Result;
pub use reads::Call;
pub(crate) use reads::read_by_gradient;
pub use split::{GradientOp, split_off_gradient};

use crate::fusion::{self, Stage, Target};
use crate::{Graph, Op, Registry};

/// Takes a graph of the user's operators to one that a plan can run or, for training, that can be differentiated.
pub fn optimize(graph: &mut Graph, target: Target) -> Result<()> {
    arrange(graph, target)?;
    lower(graph, target)
}

fn fuse(graph: &mut Graph, stage: Stage, target: Target) -> Result<()> {
    let fusions = Registry::global().fusions().iter();
    let fusions = Vec::from_iter(fusions.filter(|fusion| fusion.stage == stage && (fusion.serves)(target)));
    fusion::apply(graph, &fusions, target)
}

/// All of [`optimize`] before the layers take their final forms.
pub fn arrange(graph: &mut Graph, target: Target) -> Result<()> {
    fuse(graph, Stage::Written, target)?;
    expand_composites(graph)?;
    if target.is_inference() {
        use_inference_twins(graph)?;
    }
    fuse(graph, Stage::Expanded, target)?;
    propagate_nhwc(graph)?;
    // In training they are joined after differentiation, which decides what must be saved.
    if target.is_inference() {
        fuse_expressions(graph);
    }
    fuse(graph, Stage::Arranged, target)?;
    if target.is_cpu_inference() {
        widen::widen_between_layers(graph);
    }
    Ok(())
}

pub fn lower(graph: &mut Graph, target: Target) -> Result<()> {
    fuse(graph, Stage::Lowered, target)
}

pub fn expand_composites(graph: &mut Graph) -> Result<()> {
    if !graph.nodes.iter().flat_map(|node| &node.op).any(Op::is_composite) {
        return Ok(());
    }
    graph.rewrite(|graph, _, node, inputs| {
        let composite = node.op.as_ref().filter(|op| op.is_composite());
        composite.map(|op| graph.add_expanded(op, inputs, &node.outputs)).transpose()
    })
}

fn use_inference_twins(graph: &mut Graph) -> Result<()> {
    let uses = graph.use_counts();
    graph.rewrite(|graph, index, node, inputs| {
        let Some(twin) = node.op.as_ref().and_then(|op| op.inference_twin()) else { return Ok(None) };
        let visible = &node.outputs[..twin.output_count()];
        let is_hidden_output_read = uses[index][twin.output_count()..].iter().any(|&count| count > 0);
        if is_hidden_output_read {
            return Ok(None);
        }
        if twin.is_view() && *graph.spec(inputs[0]) == visible[0] {
            return Ok(Some(inputs[..1].into()));
        }
        graph.add_expanded(twin, inputs, visible).map(Some)
    })
}
