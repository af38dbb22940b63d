//! Differences of neighbouring elements.

use mxide_graph::prelude::*;

use crate::building::{concat, flattened};
use crate::recipe::{Composed, Recipe, shapes_by_building};

fn differences(graph: &mut Graph, value: Value, axis: usize) -> Result<Value> {
    let len = graph.shape(value)[axis].saturating_sub(1);
    let neighbours = [graph.slice(value, axis, 1, len), graph.slice(value, axis, 0, len)];
    graph.expression(neighbours, |[next, x]| next - x)
}

params! {
    struct Diff {
        /// How often differences are taken.
        n: i32 = 1,
        /// The axis that they are taken along.
        axis: i32 = -1,
    }
}

impl Diff {
    /// The axis, and the result's shape.
    fn resolve(&self, input: &Shape) -> Result<(usize, Shape)> {
        let axis = input.axis(self.axis)?;
        let len = if input[axis] == UNKNOWN { UNKNOWN } else { input[axis].saturating_sub(self.n as usize) };
        Ok((axis, input.with(axis, len)))
    }
}

impl Recipe for Diff {
    fn check(&self) -> Result<()> {
        ensure!(self.n >= 0, "n must not be negative, but is {}", self.n);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.partial_input(0).map_or(Ok(()), |input| shapes.set_output(0, self.resolve(&input)?.1))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let (dtype, (axis, shape)) = (graph.dtype(inputs[0]), self.resolve(&graph.shape(inputs[0]))?);
        if shape.size() == 0 {
            return Ok(graph.constant(0.0, Spec::new(shape, dtype)).alone());
        }
        let data = graph.cast(inputs[0], if dtype.is_float() { dtype.as_float() } else { dtype });
        Ok((0..self.n).try_fold(data, |value, _| differences(graph, value, axis))?.alone())
    }
}

params! {
    struct FlatDiff {
        /// Whether an input holds elements to put first.
        to_begin_arr_given: bool = false,
        /// Whether the last input holds elements to put last.
        to_end_arr_given: bool = false,
        /// A number to put first.
        to_begin_scalar: Option<f64> = None,
        /// A number to put last.
        to_end_scalar: Option<f64> = None,
    }
}

impl Recipe for FlatDiff {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.to_begin_arr_given) + usize::from(self.to_end_arr_given))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, Shape::unknown(1))?;
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let one = Spec::new([1], graph.dtype(inputs[0]));
        let mut extra = |is_array: bool, input: usize, scalar: Option<f64>| match is_array {
            true => flattened(graph, inputs[input]).map(Some),
            false => Ok(scalar.map(|scalar| graph.constant(scalar, one.clone()))),
        };
        let first = extra(self.to_begin_arr_given, 1, self.to_begin_scalar)?;
        let last = extra(self.to_end_arr_given, inputs.len() - 1, self.to_end_scalar)?;
        let line = flattened(graph, inputs[0])?;
        let parts: Values = [first, Some(differences(graph, line, 0)?), last].into_iter().flatten().collect();
        if parts.len() == 1 { Ok(parts) } else { Ok(concat(graph, &parts, 0)?.alone()) }
    }
}

pub fn operators() -> Vec<OpDef> {
    let about = "The differences of neighbours in the flattened input, with other elements before and after.";
    vec![
        OpDef::new("_npi_diff", "The differences of neighbours along an axis.", &["a"], Composed::<Diff>),
        OpDef::new("_npi_ediff1d", about, &["input1", "input2", "input3"], Composed::<FlatDiff>),
    ]
}
