use mxide_graph::Symbol;
use mxide_graph::prelude::*;
use mxide_runtime::{Mode, NDArray, Procedural, Procedure};

use crate::body::{Body, composed, infer_with, list_subgraphs, positions};

params! {
    struct CondParams {
        /// The number of inputs, with the subgraphs.
        num_args: i32,
        /// The number of outputs.
        num_outputs: i32,
        /// The inputs that the condition reads.
        cond_input_locs: Tuple<i64>,
        /// The inputs that the first branch reads.
        then_input_locs: Tuple<i64>,
        /// The inputs that the second branch reads.
        else_input_locs: Tuple<i64>,
    }
}

struct Cond {
    params: CondParams,
    /// The condition, and the two branches.
    bodies: Option<[Body; 3]>,
}

/// What holds of an output whichever of two shapes it has.
fn common_shape(a: Option<Shape>, b: Option<Shape>) -> Option<Shape> {
    let (a, b) = a.zip(b).filter(|(a, b)| a.len() == b.len())?;
    Some(a.iter().zip(b.iter()).map(|(&a, &b)| if a == b { a } else { UNKNOWN }).collect())
}

impl Signature for Cond {
    fn check(&self) -> Result<()> {
        let CondParams { num_args, num_outputs, .. } = self.params;
        ensure!(num_args >= 3 && num_outputs > 0, "num_args={num_args} or num_outputs={num_outputs} is too small");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.params.num_args as usize - 3)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.params.num_outputs as usize)
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.bodies.iter().flatten().flat_map(Body::mutated_inputs).collect()
    }

    fn subgraph_count(&self) -> usize {
        3
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        let (params, outputs) = (&self.params, self.params.num_outputs as usize);
        let body = |index: usize, places: &[i64], outputs| {
            Body::new(&subgraphs[index], positions(places, "an input's place", params.num_args as usize - 3)?, outputs)
        };
        let (condition, then_branch) =
            (body(0, &params.cond_input_locs, 1)?, body(1, &params.then_input_locs, outputs)?);
        self.bodies = Some([condition, then_branch, body(2, &params.else_input_locs, outputs)?]);
        Ok(())
    }

    /// As in MXNet, the branches may give different shapes, and only the one that is taken must fit its inputs.
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [condition, then_branch, else_branch] = composed(&self.bodies)?;
        infer_with(shapes, |inputs, outputs, numpy| {
            condition.infer(inputs, &mut [None], numpy)?;
            let [first, second] = [then_branch, else_branch].map(|branch| {
                let mut own = vec![None; outputs.len()];
                branch.infer(inputs, &mut own, numpy).map(|()| own)
            });
            match (first, second) {
                (Ok(first), Ok(second)) => {
                    let common = first.into_iter().zip(second).map(|(a, b)| common_shape(a, b));
                    outputs.iter_mut().zip(common).for_each(|(output, common)| *output = common);
                }
                (Err(error), Err(_)) => return Err(error),
                _ => {}
            }
            Ok(())
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let [condition, then_branch, else_branch] = composed(&self.bodies)?;
        infer_with(dtypes, |inputs, outputs, numpy| {
            condition.infer(inputs, &mut [None], numpy)?;
            then_branch.infer(inputs, outputs, numpy)?;
            else_branch.infer(inputs, outputs, numpy)
        })
    }
}

impl Procedure for Cond {
    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let [condition, then_branch, else_branch] = composed(&self.bodies)?;
        let inputs: Vec<NDArray> = inputs.iter().map(|&input| input.clone()).collect();
        if condition.holds(mode, &inputs)? { then_branch } else { else_branch }.run(mode, &inputs)
    }
}

pub fn def() -> OpDef {
    let description = "Runs one of two subgraphs, as a condition says.";
    OpDef::new("_cond", description, &["data[]"], |params| Procedural::new(Cond { params, bodies: None }))
        .listed_as(|arguments| list_subgraphs(arguments, &["cond", "then_branch", "else_branch"]))
}
