//! Composite operators whose shapes follow from their definition, so that it is written once.

use mxide_graph::prelude::*;

/// The part of [`Operator`] that a composite needs. Its results are converted to the outputs' types by themselves.
pub trait Recipe: Send + Sync + 'static {
    /// Adds the nodes that compute the outputs, and refuses shapes that cannot work.
    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values>;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared
    }

    fn outputs(&self) -> Names {
        Names::outputs(1)
    }

    fn hidden_outputs(&self) -> usize {
        0
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same()
    }
}

/// Sets the outputs' shapes, once the inputs' are known, by building a graph that is then dropped.
pub fn shapes_by_building(
    shapes: &mut Shapes,
    build: impl FnOnce(&mut Graph, &[Value]) -> Result<Values>,
) -> Result<()> {
    let (mut graph, mut inputs) = (Graph::new(true), Values::new());
    for input in 0..shapes.input_count() {
        let Some(spec) = shapes.input(input).map(|shape| Spec::new(shape, DType::F32)) else { return Ok(()) };
        spec.check()?;
        inputs.push(graph.add_input(spec));
    }
    let outputs = build(&mut graph, &inputs)?;
    outputs.iter().enumerate().try_for_each(|(index, &output)| shapes.set_output(index, graph.shape(output)))
}

pub struct Composed<R>(pub R);

impl<R: Recipe> Signature for Composed<R> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn hidden_outputs(&self) -> usize {
        self.0.hidden_outputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }
}

impl<R: Recipe> Operator for Composed<R> {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl<R: Recipe> Expand for Composed<R> {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        self.0.build(graph, inputs)
    }
}
