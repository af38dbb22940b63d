//! Keeps images NHWC from one convolution to the next.
//!
//! A convolution expands to an NHWC kernel between two transposes. This pass wraps the operators that follow
//! it in the same way, and [`Graph::permute`] cancels those that meet.

use mxide_tensor::{Result, Shape};
use rustc_hash::FxHashMap;

use crate::builtin::Permute;
use crate::{Compute, Graph, NhwcTwin, Op, Value, Values};

/// The permutation that moves the second axis to the end.
pub fn to_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Whether a value is an NHWC image that was transposed back.
pub fn comes_from_nhwc(graph: &Graph, value: Value) -> bool {
    let permute = graph.nodes[value.node].op.as_ref().and_then(Op::downcast::<Permute>);
    permute.is_some_and(|permute| {
        permute.order.len() > 2 && Permute::inverse(&permute.order) == to_last(permute.order.len())
    })
}

/// The values whose channels have been moved, by the rank that they were given. None is transposed twice.
#[derive(Default)]
struct NhwcValues(FxHashMap<(Value, usize), Value>);

impl NhwcValues {
    /// A value that broadcasts to images of a rank, as one that broadcasts to them once their channels are last.
    fn of(&mut self, graph: &mut Graph, value: Value, rank: usize) -> Result<Value> {
        if let Some(&known) = self.0.get(&(value, rank)) {
            return Ok(known);
        }
        let shape = graph.shape(value);
        let full_rank: Shape = std::iter::repeat_n(1, rank - shape.len()).chain(shape.iter().copied()).collect();
        let padded = graph.reshape(value, full_rank)?;
        let moved = graph.permute(padded, &to_last(rank));
        self.0.insert((value, rank), moved);
        Ok(moved)
    }
}

/// Whether an operator only merges or splits the spatial axes of an NHWC image, as a detector's heads do.
fn regroups_pixels(graph: &Graph, op: &Op, inputs: &[Value], output: &Shape) -> bool {
    let (&[input], Compute::View) = (inputs, op.compute()) else { return false };
    let shape = graph.shape(input);
    comes_from_nhwc(graph, input) && shape.len() != output.len() && shape[..2] == output[..2]
}

pub fn propagate_nhwc(graph: &mut Graph) -> Result<()> {
    let mut moved = NhwcValues::default();
    graph.rewrite(|graph, _, node, inputs| {
        let (Some(op), Some(rank @ 3..)) = (&node.op, node.outputs.first().map(|output| output.shape.len())) else {
            return Ok(None);
        };
        if let Some(permute) = op.downcast::<Permute>() {
            let is_move = permute.order == to_last(rank);
            let permuted =
                if is_move { moved.of(graph, inputs[0], rank)? } else { graph.permute(inputs[0], &permute.order) };
            return Ok(Some(permuted.alone()));
        }
        if regroups_pixels(graph, op, inputs, &node.outputs[0].shape) {
            let order = to_last(rank);
            let images = moved.of(graph, inputs[0], graph.shape(inputs[0]).len())?;
            let regrouped = graph.reshape(images, node.outputs[0].shape.permuted(&order))?;
            return Ok(Some(graph.permute(regrouped, &Permute::inverse(&order)).alone()));
        }
        let is_elementwise = op.expression().is_some() && op.mutated().is_empty() && node.outputs.len() == 1;
        let twin = if is_elementwise {
            Some(NhwcTwin { op: op.clone(), images: inputs.len() })
        } else {
            op.nhwc_twin(&graph.specs(inputs))
        };
        let is_moved = |&input: &Value| comes_from_nhwc(graph, input) && graph.shape(input).len() == rank;
        let Some(twin) = twin.filter(|twin| inputs[..twin.images].iter().any(is_moved)) else {
            return Ok(None);
        };
        let order = to_last(rank);
        let mut inputs = Values::from(inputs);
        for image in &mut inputs[..twin.images] {
            *image = moved.of(graph, *image, rank)?;
        }
        let mut specs = node.outputs.clone();
        let images = specs.iter().take_while(|spec| spec.shape == node.outputs[0].shape).count();
        specs[..images].iter_mut().for_each(|spec| spec.shape = spec.shape.permuted(&order));
        let mut outputs = graph.add_expanded(&twin.op, &inputs, &specs)?;
        outputs[..images].iter_mut().for_each(|output| *output = graph.permute(*output, &Permute::inverse(&order)));
        Ok(Some(outputs))
    })
}
