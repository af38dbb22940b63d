//! Finds more of the shapes that stay partly unknown.
//!
//! Many operators' rules speak only once their inputs are known. Such a rule is tried with several values in place of
//! the unknown dimensions, and a dimension of an output that comes out the same each time does not depend on them.

use mxide_tensor::{Shape, UNKNOWN};

use super::Topology;
use crate::Op;

/// The least, at which a minimum shows that it depends on the value, and two that most kernels and strides divide.
const TRIALS: [usize; 3] = [1, 720, 1440];

/// The dimensions that the trials agree on, for each output. One trial alone shows nothing.
fn try_rule(op: &Op, inputs: &[Option<Shape>], output_count: usize, numpy: bool) -> Vec<Option<Shape>> {
    let trial = |value: usize| {
        let fill = |shape: &Shape| shape.iter().map(|&dim| if dim == UNKNOWN { value } else { dim }).collect();
        let mut inputs: Vec<_> = inputs.iter().map(|shape| shape.as_ref().map(fill)).collect();
        let mut outputs = vec![None; output_count];
        op.infer(&mut inputs, &mut outputs, numpy).ok().map(|()| outputs)
    };
    let results: Vec<_> = TRIALS.into_iter().filter_map(trial).collect();
    let agreed = |output: usize| {
        let (first, others) = results.split_first().filter(|(_, others)| !others.is_empty())?;
        others.iter().try_fold(first[output].clone()?, |common: Shape, other| {
            let other = other[output].as_ref().filter(|other| other.len() == common.len())?;
            Some(common.iter().zip(other.iter()).map(|(&a, &b)| if a == b { a } else { UNKNOWN }).collect())
        })
    };
    (0..output_count).map(agreed).collect()
}

impl Topology {
    /// Adds to the result of [`infer_shapes`](Self::infer_shapes). It is for reports, since it never finds all.
    pub fn refine_shapes(&self, inferred: Vec<Option<Shape>>, numpy: bool) -> Vec<Option<Shape>> {
        let mut shapes = inferred.clone();
        for node in &self.nodes {
            // A front end's callbacks are not shown invented shapes.
            let may_try = |op: &&Op| !op.is_opaque() && !op.signature().withholds_partial_shapes();
            let Some(op) = node.op.as_ref().filter(may_try) else { continue };
            let inputs: Vec<_> = node.inputs.iter().map(|&input| shapes[input].clone()).collect();
            let is_open = |value: usize| !shapes[value].as_ref().is_some_and(Shape::is_known);
            if inputs.iter().all(Option::is_none) || !node.outputs.clone().any(is_open) {
                continue;
            }
            for (value, found) in node.outputs.clone().zip(try_rule(op, &inputs, node.outputs.len(), numpy)) {
                let Some(found) = found else { continue };
                let merged = shapes[value].as_ref().map_or(Some(found.clone()), |known| known.merge(&found));
                shapes[value] = merged.or(shapes[value].take());
            }
        }
        // What was found may settle the shapes of weights.
        if shapes == inferred { inferred } else { self.infer(shapes, numpy).unwrap_or(inferred) }
    }
}
