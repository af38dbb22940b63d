//! NumPy's norms of vectors and matrices.

use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;

use crate::batch::{Defined, Definition};

/// The values of `flag` with which the front end asks for a norm that no order names.
const FLATTENED: i32 = -2;
const FROBENIUS: i32 = 1;
const NUCLEAR: i32 = 2;

params! {
    struct Norm {
        /// The order.
        ord: f64 = 2.0 => UNLISTED,
        /// The axis of the vectors, or the two of the matrices. None means the last ones.
        axis: Option<Dims> = None => UNLISTED,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false => UNLISTED,
        /// Chooses a norm that no order names.
        flag: i32 = -1 => UNLISTED,
    }
}

fn reduced(graph: &mut Graph, how: &str, value: Value, axes: &[usize]) -> Result<Value> {
    let axis = Dims(axes.iter().map(|&axis| axis as i64).collect());
    graph.call(how, &[("axis", &axis), ("keepdims", &true)], &[value])
}

impl Norm {
    fn axes(&self, shape: &Shape) -> Result<Vec<usize>> {
        let axes = match &self.axis {
            _ if self.flag == FLATTENED => return Ok((0..shape.len()).collect()),
            Some(axis) => axis.axes(shape)?,
            None => (shape.len().saturating_sub(2)..shape.len()).collect(),
        };
        ensure!(matches!(axes.len(), 1 | 2), "a norm is over 1 or 2 axes, not {} of shape {shape}", axes.len());
        ensure!(axes.len() == 2 || self.flag != NUCLEAR, "vectors have no nuclear norm");
        let is_known =
            if axes.len() == 1 { !self.ord.is_nan() } else { [1.0, 2.0, f64::INFINITY].contains(&self.ord.abs()) };
        ensure!(is_known, "there is no norm of order {} over {} axes", self.ord, axes.len());
        Ok(axes)
    }

    fn extreme(&self) -> &'static str {
        if self.ord > 0.0 { "max" } else { "min" }
    }

    fn of_vectors(&self, graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
        let ord = self.ord;
        if ord == 0.0 || ord == 1.0 || ord.is_infinite() {
            let terms = graph.expression([x], |[x]| if ord == 0.0 { x.ne(0.0) } else { x.abs() })?;
            return reduced(graph, if ord.is_infinite() { self.extreme() } else { "sum" }, terms, axes);
        }
        // High powers would overflow f32.
        let wide = graph.cast(x, DType::F64);
        let powers = graph.expression([wide], |[x]| x.abs().pow(ord))?;
        let sums = reduced(graph, "sum", powers, axes)?;
        graph.expression([sums], |[sum]| select(sum.eq(0.0), 0.0, sum.pow(ord.recip())))
    }

    fn of_matrices(&self, graph: &mut Graph, x: Value, [rows, columns]: [usize; 2]) -> Result<Value> {
        if self.ord.abs() != 2.0 {
            let (summed, compared) = if self.ord.is_infinite() { (columns, rows) } else { (rows, columns) };
            let magnitudes = graph.expression([x], |[x]| x.abs())?;
            let sums = reduced(graph, "sum", magnitudes, &[summed])?;
            return reduced(graph, self.extreme(), sums, &[compared]);
        }
        let shape = graph.shape(x);
        let wide = if shape[rows] <= shape[columns] { [rows, columns] } else { [columns, rows] };
        let order: Vec<_> = (0..shape.len()).filter(|axis| !wide.contains(axis)).chain(wide).collect();
        let matrices = graph.permute(x, &order);
        let values = graph.apply(&Op::named("_npi_svd", &[])?, &[matrices])?[1];
        reduced(graph, if self.flag == NUCLEAR { "sum" } else { self.extreme() }, values, &[shape.len() - 2])
    }
}

impl Definition for Norm {
    fn outputs(&self) -> Names {
        Names::numbered("output", 1)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(shape) = shapes.partial_input(0) else { return Ok(()) };
        let axes = self.axes(&shape)?;
        let dim = |axis| if axes.contains(&axis) { self.keepdims.then_some(1) } else { Some(shape[axis]) };
        shapes.set_output(0, (0..shape.len()).filter_map(dim).collect::<Shape>())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match dtypes.input(0) {
            Some(dtype) if !dtype.is_float() => dtypes.set_output(0, DType::F32),
            _ => dtypes.all_same(),
        }
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let (x, shape) = (graph.cast(inputs[0], output.dtype.as_float()), graph.shape(inputs[0]));
        match self.axes(&shape)?[..] {
            _ if shape.size() == 0 => Ok(graph.constant(0.0, output.clone())),
            [] => graph.expression([x], |[x]| x.abs()),
            [axis] if self.ord != 2.0 => self.of_vectors(graph, x, &[axis]),
            [rows, columns] if ![FLATTENED, FROBENIUS].contains(&self.flag) => {
                self.of_matrices(graph, x, [rows, columns])
            }
            ref axes => reduced(graph, "norm", x, axes),
        }
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![OpDef::new("_npi_norm", "The norm of vectors or matrices.", &["data"], Defined::<Norm>)]
}
