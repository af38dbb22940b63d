//! A CachedOp as a node of a symbol, which is how a recorded computation shows one.

use mxide_graph::prelude::*;
use mxide_graph::{Fact, Facts, Symbol, Topology};
use mxide_runtime::{Mode, NDArray, Procedural, Procedure};

use crate::body::{Body, composed, infer_with};

/// The body, and whether it came as JSON in the parameter `subgraph` and not as a symbol.
struct Call(Option<Body>, bool);

impl Call {
    fn infer<F: Fact>(&self, facts: &mut Facts<F>) -> Result<()> {
        infer_with(facts, |inputs, outputs, numpy| composed(&self.0)?.infer(inputs, outputs, numpy))
    }
}

impl Signature for Call {
    fn inputs(&self, _: Names) -> Names {
        self.0.iter().flat_map(|body| &body.topology().variables).map(|variable| variable.name.to_string()).collect()
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.0.as_ref().map_or(1, |body| body.topology().outputs.len()))
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.0.iter().flat_map(Body::mutated_inputs).collect()
    }

    fn subgraph_count(&self) -> usize {
        usize::from(!self.1)
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        let sources = (0..Topology::new(&subgraphs[0])?.variables.len()).collect();
        self.0 = Some(Body::new(&subgraphs[0], sources, subgraphs[0].output_count())?);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.infer(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.infer(dtypes)
    }
}

impl Procedure for Call {
    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        composed(&self.0)?.run(mode, &inputs.iter().map(|&input| input.clone()).collect::<Vec<_>>())
    }
}

pub fn def(name: &'static str) -> OpDef {
    let build = |attrs: &mxide_graph::Attrs| -> Result<Box<dyn Operator>> {
        let json = attrs.get("subgraph").filter(|json| !json.is_empty());
        let mut call = Call(None, json.is_some());
        json.map_or(Ok(()), |json| call.set_subgraphs(&[Symbol::from_json(json.as_bytes(), false)?]))?;
        Ok(Box::new(Procedural::new(call)))
    };
    OpDef::from_attrs(name, "Runs a subgraph.", &["data[]"], Vec::new, build).counted_by("")
}
