//! Steps that many recipes and shape rules take.

use mxide_graph::prelude::*;
use mxide_ops_tensor::{Axes, Concat, Kind};

/// A shape without some axes.
pub fn without(shape: &Shape, axes: &[usize]) -> Shape {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

/// The axes that a parameter names, or all of them. A scalar may be said to have axis 0 or -1.
pub fn named_axes(axes: Option<&Dims>, shape: &Shape) -> Result<Vec<usize>> {
    match axes {
        Some(axes) if !(shape.is_empty() && matches!(axes[..], [0 | -1])) => axes.axes(shape),
        _ => Ok((0..shape.len()).collect()),
    }
}

pub fn flattened(graph: &mut Graph, value: Value) -> Result<Value> {
    graph.reshape(value, [graph.shape(value).size()])
}

/// A value and one of its axes; without an axis, its elements in a row.
pub fn along(graph: &mut Graph, value: Value, axis: Option<i32>) -> Result<(Value, usize)> {
    match axis {
        Some(axis) => Ok((value, graph.shape(value).axis(axis)?)),
        None => Ok((flattened(graph, value)?, 0)),
    }
}

/// Broadcasts a value whose shape comes from the user. It may have extra leading axes of length 1.
pub fn stretched(graph: &mut Graph, value: Value, to: Spec) -> Result<Value> {
    let shape = fitted(&graph.shape(value), &to.shape)?;
    let value = graph.reshape(value, shape)?;
    Ok(graph.broadcast(value, to))
}

/// A shape with the rank of one that it must broadcast to.
pub fn fitted(shape: &Shape, to: &Shape) -> Result<Shape> {
    let fitted = with_rank(shape, to.len());
    let fits = fitted.size() == shape.size() && fitted.iter().zip(to.iter()).all(|(&dim, &to)| dim == 1 || dim == to);
    ensure!(fits, "values of shape {shape} cannot be broadcast to {to}");
    Ok(fitted)
}

/// The last `rank` dimensions, after as many ones as it takes.
pub fn with_rank(shape: &Shape, rank: usize) -> Shape {
    (0..rank).map(|axis| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis])).collect()
}

pub fn concat(graph: &mut Graph, parts: &[Value], axis: usize) -> Result<Value> {
    let concat = Op::internal("", Concat { num_args: parts.len() as i32, dim: axis as i32 });
    Ok(graph.apply(&concat, parts)?[0])
}

/// 0, 1, 2 and so on.
pub fn positions(graph: &mut Graph, len: usize, dtype: DType) -> Result<Value> {
    graph.call("_arange", &[("start", &0), ("stop", &len), ("dtype", &dtype)], &[])
}

/// The slices across an axis at valid positions.
pub fn take(graph: &mut Graph, value: Value, positions: Value, axis: usize) -> Result<Value> {
    graph.call("take", &[("axis", &axis)], &[value, positions])
}

/// A reduction that keeps its axes, with length 1.
pub fn reduce(graph: &mut Graph, kind: Kind, value: Value, axes: &[usize]) -> Result<Value> {
    if axes.is_empty() { Ok(value) } else { Axes::exactly(axes, graph.shape(value).len()).apply(graph, kind, value) }
}
