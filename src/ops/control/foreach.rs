use mxide_graph::prelude::*;
use mxide_graph::{Fact, Symbol};
use mxide_runtime::{Mode, NDArray, Procedural, Procedure, invoke};

use crate::body::{Body, composed, infer_with, list_subgraphs, positions, stack, stacked};

params! {
    struct ForeachParams {
        /// The number of inputs, with the subgraph.
        num_args: i32,
        /// The number of outputs.
        num_outputs: i32,
        /// How many of the outputs are stacked; the rest are the final states.
        num_out_data: i32,
        /// Which of the subgraph's inputs the states are.
        in_state_locs: Tuple<i64>,
        /// Which of the subgraph's inputs the slices of the data are.
        in_data_locs: Tuple<i64>,
        /// Which of the subgraph's inputs the other inputs are.
        remain_locs: Tuple<i64>,
    }
}

/// The inputs are the data, then the states, then whatever else the body reads.
struct Foreach {
    params: ForeachParams,
    body: Option<Body>,
}

impl Foreach {
    fn data_count(&self) -> usize {
        self.params.in_data_locs.len()
    }

    /// The rule for one step, in which each state comes out as it went in.
    fn infer_step<F: Fact>(&self, inputs: &mut [Option<F>], outputs: &mut [Option<F>], numpy: bool) -> Result<()> {
        composed(&self.body)?.infer(inputs, outputs, numpy)?;
        for (before, after) in
            inputs[self.data_count()..].iter_mut().zip(&mut outputs[self.params.num_out_data as usize..])
        {
            let merged = before.as_ref().zip(after.as_ref()).map(|(before, after)| {
                before.merge(after).ok_or_else(|| error!("a state changes from {before} to {after} in one step"))
            });
            *before = merged.transpose()?.or(before.take()).or(after.take());
            after.clone_from(before);
        }
        Ok(())
    }
}

impl Signature for Foreach {
    fn check(&self) -> Result<()> {
        let ForeachParams { num_args, num_outputs, num_out_data, in_state_locs, in_data_locs, remain_locs } =
            &self.params;
        let (inputs, states) =
            (in_data_locs.len() + in_state_locs.len() + remain_locs.len(), in_state_locs.len() as i64);
        ensure!(
            !in_data_locs.is_empty() && inputs as i64 + 1 == i64::from(*num_args),
            "num_args={num_args} does not fit {inputs} inputs"
        );
        let fits = *num_out_data >= 0 && i64::from(*num_out_data) + states == i64::from(*num_outputs);
        ensure!(fits, "num_outputs={num_outputs} does not fit {num_out_data} outputs and {states} states");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.params.num_args as usize - 1)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.params.num_outputs as usize)
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.body.iter().flat_map(Body::mutated_inputs).collect()
    }

    fn subgraph_count(&self) -> usize {
        1
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        let places = [&self.params.in_data_locs[..], &self.params.in_state_locs, &self.params.remain_locs].concat();
        let mut sources = vec![0; places.len()];
        positions(&places, "an input's place", places.len())?
            .into_iter()
            .enumerate()
            .for_each(|(input, place)| sources[place] = input);
        self.body = Some(Body::new(&subgraphs[0], sources, self.params.num_outputs as usize)?);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_with(shapes, |inputs, outputs, numpy| {
            let (data, stacks) = (inputs[..self.data_count()].to_vec(), self.params.num_out_data as usize);
            let mut steps = UNKNOWN;
            for shape in inputs[..data.len()].iter_mut().flatten() {
                ensure!(!shape.is_empty(), "the data must have an axis to loop over");
                let len = shape.remove(0);
                ensure!(len == steps || len.max(steps) == UNKNOWN, "the data have {steps} and {len} steps");
                steps = steps.min(len);
                if shape.is_empty() && !numpy {
                    shape.push(1);
                }
            }
            outputs[..stacks].fill(None);
            self.infer_step(inputs, outputs, numpy)?;
            for (input, whole) in inputs.iter_mut().zip(data) {
                // The body may know more of a slice, unless that stands for a single element.
                let has_slices = whole.as_ref().is_some_and(|whole| whole.len() > 1);
                *input = input.take().filter(|_| has_slices).map(|slice| stacked(steps, &slice)).or(whole);
            }
            outputs[..stacks].iter_mut().flatten().for_each(|shape| *shape = stacked(steps, shape));
            Ok(())
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        infer_with(dtypes, |inputs, outputs, numpy| self.infer_step(inputs, outputs, numpy))
    }
}

impl Procedure for Foreach {
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let (body, data, stacks) = (composed(&self.body)?, self.data_count(), self.params.num_out_data as usize);
        let len = inputs[0].array()?.shape()[0];
        let split = |array: &&NDArray| {
            invoke(
                &Op::named("split", &[("num_outputs", &len), ("axis", &0), ("squeeze_axis", &true)])?,
                mode,
                &[array],
                &[],
            )
        };
        let slices: Vec<_> = inputs[..if len == 0 { 0 } else { data }].iter().map(split).collect::<Result<_>>()?;
        let (mut current, mut steps): (Vec<NDArray>, _) =
            (inputs.iter().map(|&input| input.clone()).collect(), Vec::new());
        for step in 0..len {
            current.iter_mut().zip(&slices).for_each(|(input, slices)| *input = slices[step].clone());
            let mut results = body.run(mode, &current)?;
            current[data..].iter_mut().zip(results.drain(stacks..)).for_each(|(state, next)| *state = next);
            steps.push(results);
        }
        let states = current.drain(data..).take(outputs.len() - stacks).map(Ok);
        (0..stacks).map(|output| stack(mode, &steps, output, len, outputs[output].as_ref())).chain(states).collect()
    }
}

pub fn def() -> OpDef {
    let description = "Runs a subgraph on each slice of the data's first axis, and carries states from step to step.";
    OpDef::new("_foreach", description, &["data[]"], |params| Procedural::new(Foreach { params, body: None }))
        .listed_as(|arguments| list_subgraphs(arguments, &["fn"]))
}
