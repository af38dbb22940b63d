//! A symbol's gradient as a symbol. It is worked out when shapes are known, by the pass that executors use.

use mxide_graph::passes::differentiate;
use mxide_graph::prelude::*;
use mxide_graph::{Fact, Facts, GRADIENT_OPERATOR, Symbol};

use crate::body::{Body, composed, infer_with, list_subgraphs, positions};

params! {
    struct GradientParams {
        /// The number of inputs, with the subgraph.
        num_args: i32,
        /// The inputs to differentiate by.
        wrt: Tuple<i64>,
    }
}

struct Gradient {
    params: GradientParams,
    body: Option<Body>,
}

impl Gradient {
    fn infer<F: Fact>(&self, facts: &mut Facts<F>) -> Result<()> {
        infer_with(facts, |inputs, _, numpy| composed(&self.body)?.infer(inputs, &mut [], numpy))?;
        self.params.wrt.iter().enumerate().try_for_each(|(output, &input)| facts.same([input as usize], [output]))
    }
}

impl Signature for Gradient {
    fn check(&self) -> Result<()> {
        ensure!(self.params.num_args > 1 && !self.params.wrt.is_empty(), "it needs an input to differentiate by");
        positions(&self.params.wrt, "wrt", self.params.num_args as usize - 1).map(drop)
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.params.num_args as usize - 1)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.params.wrt.len())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.body.iter().flat_map(Body::mutated_inputs).collect()
    }

    fn subgraph_count(&self) -> usize {
        1
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        self.body = Some(Body::new(
            &subgraphs[0],
            (0..self.params.num_args as usize - 1).collect(),
            subgraphs[0].output_count(),
        )?);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.infer(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.infer(dtypes)
    }
}

impl Operator for Gradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Gradient {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let topology = composed(&self.body)?.topology();
        let body =
            Graph::from_topology(topology, &topology.infer_specs(&graph.specs(inputs), graph.numpy)?, graph.numpy)?;
        let mut body = body.ok_or_else(|| {
            error!("the symbol has control flow, a custom operator or a shape that depends on values")
        })?;
        let seeds: Vec<_> = body
            .outputs
            .clone()
            .into_iter()
            .map(|output| (output, body.constant(1.0, body.spec(output).clone())))
            .collect();
        let wanted: Vec<_> = self.params.wrt.iter().map(|&input| body.inputs[input as usize]).collect();
        let gradients = differentiate(&mut body, &seeds, &wanted)?.into_iter().zip(outputs);
        body.outputs =
            gradients.map(|(gradient, spec)| gradient.unwrap_or_else(|| body.constant(0.0, spec.clone()))).collect();
        graph.inline(&body, inputs)
    }
}

pub fn def() -> OpDef {
    let description = "The gradients of the sum of a subgraph's outputs.";
    OpDef::new(GRADIENT_OPERATOR, description, &["data[]"], |params| Gradient { params, body: None })
        .listed_as(|arguments| list_subgraphs(arguments, &["fn"]))
}
