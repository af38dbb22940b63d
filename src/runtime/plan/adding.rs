//! Adds a gradient that is mostly zeros, as an embedding's is, straight to its rows of the array that collects it.
//!
//! The dispatcher would compute all of it in a temporary, and add that.

use mxide_graph::prelude::*;

use super::{Plan, Variant};
use crate::{Array, Request};

pub struct Call {
    pub op: Op,
    pub inputs: Vec<Array>,
    pub targets: Vec<(Array, Request)>,
}

/// The same work as another call, in which the arrays that are added to in place are inputs. `None` if there are none.
pub fn in_place(op: &Op, context: &Context, inputs: &[Array], targets: &[(Array, Request)]) -> Result<Option<Call>> {
    let is_plain = |array: &Array| !array.format().is_sparse() && !array.device().is_gpu();
    if targets.iter().all(|target| target.1 == Request::Write) || !inputs.iter().all(is_plain) {
        return Ok(None);
    }
    let mut is_added: Vec<_> =
        targets.iter().map(|(array, request)| *request == Request::Add && is_plain(array)).collect();
    let op = match op.downcast::<Plan>() {
        Some(plan) => {
            is_added.iter_mut().zip(plan.addable_outputs()).for_each(|(is_added, &can)| *is_added &= can);
            is_added.contains(&true).then(|| plan.adding(&is_added)).transpose()?
        }
        None => op.for_adding().filter(|_| is_added[0]),
    };
    let Some(op) = op else { return Ok(None) };
    let mut call = Call { op, inputs: inputs.to_vec(), targets: targets.to_vec() };
    for (target, _) in call.targets.iter_mut().zip(is_added).filter(|pair| pair.1) {
        let nothing = Array::new(empty_like(target.0.spec()), context.device)?;
        call.inputs.push(target.0.clone());
        *target = (nothing, Request::Write);
    }
    Ok(Some(call))
}

fn empty_like(spec: &Spec) -> Spec {
    Spec::new([0], spec.dtype)
}

impl Plan {
    /// For each output, whether its operator can add it in place, and nothing else reads it.
    fn addable_outputs(&self) -> &[bool] {
        self.addable_outputs.get_or_init(|| {
            let uses = self.graph.use_counts();
            let can_add = |node: usize| self.graph.nodes[node].op.as_ref().is_some_and(|op| op.for_adding().is_some());
            self.graph.outputs.iter().map(|output| uses[output.node][..] == [1] && can_add(output.node)).collect()
        })
    }

    fn adding(&self, is_added: &[bool]) -> Result<Op> {
        self.variant(Variant::Adding(is_added.to_vec()), |graph| {
            for (&output, _) in self.graph.outputs.iter().zip(is_added).filter(|pair| *pair.1) {
                let sum = graph.add_input(self.graph.spec(output).clone());
                let node = &mut graph.nodes[output.node];
                node.op = node.op.as_ref().and_then(|op| op.for_adding());
                node.inputs.push(sum);
                node.outputs[0] = empty_like(&node.outputs[0]);
            }
        })
    }
}
