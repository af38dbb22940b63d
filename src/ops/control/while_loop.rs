use mxide_graph::prelude::*;
use mxide_graph::{Fact, Symbol};
use mxide_runtime::{Mode, NDArray, Procedural, Procedure};

use crate::body::{Body, composed, infer_with, list_subgraphs, positions, stack, stacked};

params! {
    struct WhileParams {
        /// The number of inputs, with the subgraphs.
        num_args: i32,
        /// The number of outputs.
        num_outputs: i32,
        /// How many of the outputs are stacked; the rest are the loop's variables.
        num_out_data: i32,
        /// The most steps, and the length of the stacked outputs.
        max_iterations: i32,
        /// The inputs that the condition reads.
        cond_input_locs: Tuple<i64>,
        /// The inputs that the body reads.
        func_input_locs: Tuple<i64>,
        /// Which of the body's inputs the loop's variables are.
        func_var_locs: Tuple<i64>,
    }
}

struct Loop {
    condition: Body,
    step: Body,
    /// The inputs that the loop's variables start as.
    variables: Vec<usize>,
}

struct WhileLoop {
    params: WhileParams,
    bodies: Option<Loop>,
}

impl WhileLoop {
    fn infer_step<F: Fact>(&self, inputs: &mut [Option<F>], outputs: &mut [Option<F>], numpy: bool) -> Result<()> {
        let Loop { condition, step, variables } = composed(&self.bodies)?;
        condition.infer(inputs, &mut [None], numpy)?;
        step.infer(inputs, outputs, numpy)?;
        let after = &mut outputs[self.params.num_out_data as usize..];
        let mut are_steady = true;
        for (&variable, after) in variables.iter().zip(&*after) {
            let before = &mut inputs[variable];
            are_steady &= match (&*before, after) {
                (Some(before), Some(after)) => before.merge(after).as_ref() == Some(after),
                (before, _) => before.is_none(),
            };
            *before = before.take().or(after.clone());
        }
        // A variable whose shape may change from step to step can change those of all the others.
        if !are_steady {
            after.fill(None);
        }
        Ok(())
    }
}

impl Signature for WhileLoop {
    fn check(&self) -> Result<()> {
        let WhileParams { num_args, num_outputs, num_out_data, max_iterations, func_var_locs, .. } = &self.params;
        ensure!(
            *num_args >= 2 && *max_iterations > 0,
            "num_args={num_args} or max_iterations={max_iterations} is too small"
        );
        let fits =
            *num_out_data >= 0 && i64::from(*num_out_data) + func_var_locs.len() as i64 == i64::from(*num_outputs);
        ensure!(
            fits,
            "num_outputs={num_outputs} does not fit {num_out_data} outputs and {} variables",
            func_var_locs.len()
        );
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.params.num_args as usize - 2)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.params.num_outputs as usize)
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.bodies.iter().flat_map(|bodies| bodies.step.mutated_inputs()).collect()
    }

    fn subgraph_count(&self) -> usize {
        2
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        let (params, count) = (&self.params, self.params.num_args as usize - 2);
        let sources = positions(&params.func_input_locs, "func_input_locs", count)?;
        let variables =
            positions(&params.func_var_locs, "func_var_locs", sources.len())?.iter().map(|&at| sources[at]).collect();
        let condition = Body::new(&subgraphs[0], positions(&params.cond_input_locs, "cond_input_locs", count)?, 1)?;
        self.bodies =
            Some(Loop { condition, step: Body::new(&subgraphs[1], sources, params.num_outputs as usize)?, variables });
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_with(shapes, |inputs, outputs, numpy| {
            let (stacks, len) = (self.params.num_out_data as usize, self.params.max_iterations as usize);
            outputs.fill(None);
            self.infer_step(inputs, outputs, numpy)?;
            outputs[..stacks].iter_mut().flatten().for_each(|shape| *shape = stacked(len, shape));
            Ok(())
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        infer_with(dtypes, |inputs, outputs, numpy| self.infer_step(inputs, outputs, numpy))
    }
}

impl Procedure for WhileLoop {
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let Loop { condition, step, variables } = composed(&self.bodies)?;
        let (stacks, len) = (self.params.num_out_data as usize, self.params.max_iterations as usize);
        let (mut current, mut steps): (Vec<NDArray>, _) =
            (inputs.iter().map(|&input| input.clone()).collect(), Vec::new());
        while steps.len() < len && condition.holds(mode, &current)? {
            let mut results = step.run(mode, &current)?;
            variables.iter().zip(results.drain(stacks..)).for_each(|(&variable, next)| current[variable] = next);
            steps.push(results);
        }
        // Without a step, the variables are still the inputs, which the outputs must not share memory with.
        let copy = |&variable: &usize| {
            Ok(mxide_runtime::invoke(&Op::named("_copy", &[])?, mode, &[&current[variable]], &[])?.remove(0))
        };
        (0..stacks)
            .map(|output| stack(mode, &steps, output, len, outputs[output].as_ref()))
            .chain(variables.iter().map(copy))
            .collect()
    }
}

pub fn def() -> OpDef {
    let description = "Runs a subgraph while a condition holds. Stacked outputs are zero after the last step.";
    OpDef::new("_while_loop", description, &["data[]"], |params| Procedural::new(WhileLoop { params, bodies: None }))
        .listed_as(|arguments| list_subgraphs(arguments, &["cond", "func"]))
}
