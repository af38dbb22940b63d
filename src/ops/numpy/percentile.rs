//! Percentiles, which are read from the sorted elements.

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::joined;

use crate::building::{flattened, take, without};
use crate::promotion::typed_by;
use crate::recipe::{Composed, Recipe, shapes_by_building};
use crate::reduce::Over;

choice! {
    enum Between { Higher = "higher", Linear = "linear", Lower = "lower", Midpoint = "midpoint", Nearest = "nearest" }
}

params! {
    struct Percentile {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// What to give for a percentile that lies between two elements.
        interpolation: Between = Between::Linear,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
        /// The percentage, in place of the input q.
        q_scalar: Option<f64> = None,
    }
}

/// Turns percentages into positions, which may have fractions, among some sorted elements.
struct Locate(Between, usize);

impl GivenOutputs for Locate {}

impl Operator for Locate {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Locate {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        for (position, &percentage) in outputs[0].data::<f64>().iter_mut().zip(inputs[0].cast::<f64>()?.iter()) {
            ensure!((0.0..=100.0).contains(&percentage), "a percentile must be from 0 to 100, but is {percentage}");
            let exact = percentage * (self.1 - 1) as f64 / 100.0;
            *position = match self.0 {
                Between::Linear => exact,
                Between::Lower => exact.floor(),
                Between::Higher => exact.ceil(),
                Between::Midpoint => (exact.floor() + exact.ceil()) / 2.0,
                Between::Nearest => exact.round(),
            };
        }
        Ok(())
    }
}

fn result_dtype(input: DType) -> DType {
    if input == DType::F64 { input } else { DType::F32 }
}

impl Recipe for Percentile {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.q_scalar.is_none()))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let asked = if self.q_scalar.is_some() { Some(Shape::default()) } else { shapes.partial_input(1) };
        if let Some((input, asked)) = shapes.partial_input(0).zip(asked) {
            let over = Over { axis: self.axis.clone(), keepdims: self.keepdims };
            shapes.set_output(0, joined(&[&asked, &over.shape(&input)?]))?;
        }
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_by(dtypes, None, result_dtype)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let (shape, over) = (graph.shape(inputs[0]), Over { axis: self.axis.clone(), keepdims: self.keepdims });
        let (axes, len) = (over.axes(&shape)?, over.count(&shape)?);
        ensure!(len > 0, "an empty axis of shape {shape} has no percentiles");
        let percentages = self.q_scalar.map_or_else(|| inputs[1], |q| graph.constant(q, Spec::new([], DType::F64)));
        let asked = graph.shape(percentages);
        ensure!(asked.len() <= 1, "q must be a scalar or a vector, but has shape {asked}");

        let order: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.clone()).collect();
        let lines = graph.cast(inputs[0], result_dtype(graph.dtype(inputs[0])));
        let lines = graph.permute(lines, &order);
        let lines = graph.reshape(lines, [without(&shape, &axes).size(), len])?;
        let sorted = graph.call("sort", &[], &[lines])?;

        let (percentages, spec) = (flattened(graph, percentages)?, Spec::new([asked.size()], DType::F64));
        let at = graph.add_one("_locate", Locate(self.interpolation, len), &[percentages], spec);
        let [below, above] = [Expr::floor, Expr::ceil].map(|round| {
            let neighbour = graph.expression([at], |[at]| round(at))?;
            take(graph, sorted, neighbour, 1)
        });
        let last = graph.slice(sorted, 1, len - 1, 1);
        // NaN sorts last, and makes every percentile NaN.
        let result = graph.expression([below?, above?, at, last], |[below, above, at, last]| {
            let weight = at - at.floor();
            select(last.ne(last), last, select(weight, below * (1.0 - weight) + above * weight, below))
        })?;
        let result = graph.permute(result, &[1, 0]);
        Ok(graph.reshape(result, joined(&[&asked, &over.shape(&shape)?]))?.alone())
    }
}

pub fn def() -> OpDef {
    OpDef::new("_npi_percentile", "The q-th percentiles along axes.", &["a", "q"], Composed::<Percentile>)
}
