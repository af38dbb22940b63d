//! Operators that put elements in another order, or repeat them.

use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;
use mxide_ops_tensor::rules::derive;
use mxide_ops_tensor::{Permuted, Permuting, Repeated, Repeating, Sliced, Slicing, reversed};

use crate::building::{along, concat, named_axes};
use crate::recipe::{Composed, Recipe, shapes_by_building};

params! {
    struct Transpose {
        /// For each axis of the result, the input's axis. By default the axes are reversed.
        axes: MaybeDims = MaybeDims(None),
    }
}

impl Permuting for Transpose {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let Some(axes) = &self.axes.0 else { return Ok((input.clone(), (0..input.len()).rev().collect())) };
        ensure!(axes.len() == input.len(), "the axes {axes} must name each axis of shape {input}");
        axes.iter().try_for_each(|&axis| input.axis(axis).map(drop))?;
        // Only a repeated axis is a ValueError.
        Ok((input.clone(), axes.axes(input).map_err(|error| error!(Value: "{error}"))?))
    }
}

params! {
    struct MoveAxis {
        /// The axes to move.
        source: Dims,
        /// Their places in the result.
        destination: Dims,
    }
}

impl Permuting for MoveAxis {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let Self { source, destination } = self;
        ensure!(source.len() == destination.len(), "source {source} and destination {destination} differ in length");
        let (source, destination) = (source.axes(input)?, destination.axes(input)?);
        let mut others = (0..input.len()).filter(|axis| !source.contains(axis));
        let at = |place| destination.iter().position(|&to| to == place).map(|at| source[at]).or_else(|| others.next());
        Ok((input.clone(), (0..input.len()).filter_map(at).collect()))
    }
}

params! {
    struct Flip {
        /// The axes to reverse, or None for all.
        axis: MaybeDims,
    }
}

impl Slicing for Flip {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()?;
        shapes.partial_input(0).map_or(Ok(()), |input| named_axes(self.axis.0.as_ref(), &input).map(drop))
    }

    fn window(&self, input: &Shape, _: &Shape) -> Result<Window> {
        Ok(reversed(input, &named_axes(self.axis.0.as_ref(), input)?))
    }
}

params! {
    struct Rotate {
        /// The number of quarter turns, from the first axis toward the second.
        k: i32 = 1,
        /// The two axes of the plane.
        axes: Option<Dims> = None,
    }
}

impl Slicing for Rotate {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| Ok(self.window(input, input)?.shape()))
    }

    fn window(&self, input: &Shape, _: &Shape) -> Result<Window> {
        let axes = self.axes.clone().unwrap_or_default();
        let [first, second] = axes.axes(input)?[..] else { bail!("axes must name two axes, but is {axes}") };
        let mut swapped: Vec<_> = (0..input.len()).collect();
        swapped.swap(first, second);
        Ok(match self.k.rem_euclid(4) {
            0 => Window::whole(input),
            1 => reversed(input, &[second]).permute(&swapped),
            2 => reversed(input, &[first, second]),
            _ => reversed(input, &[first]).permute(&swapped),
        })
    }
}

params! {
    struct Roll {
        /// How far elements move along each axis; one value serves all of them.
        shift: Option<Dims> = None,
        /// The axes to move along. By default the elements move as if the input were flattened.
        axis: Option<Dims> = None,
    }
}

fn rolled(graph: &mut Graph, value: Value, axis: Option<i32>, shift: i64) -> Result<Value> {
    let shape = graph.shape(value);
    let (value, axis) = along(graph, value, axis)?;
    let len = graph.shape(value)[axis];
    let shift = shift.rem_euclid(len.max(1) as i64) as usize;
    let parts = [graph.slice(value, axis, len - shift, shift), graph.slice(value, axis, 0, len - shift)];
    let value = concat(graph, &parts, axis)?;
    graph.reshape(value, shape)
}

impl Recipe for Roll {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()?;
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let shifts = self.shift.as_ref().ok_or_else(|| error!("shift must be given"))?;
        let axes = match &self.axis {
            Some(axes) => axes.axes(&graph.shape(inputs[0]))?.into_iter().map(|axis| Some(axis as i32)).collect(),
            None => vec![None],
        };
        ensure!([1, axes.len()].contains(&shifts.len()), "shift {shifts} must have one value, or one for each axis");
        let mut moves = axes.into_iter().zip(shifts.iter().cycle());
        Ok(moves.try_fold(inputs[0], |value, (axis, &shift)| rolled(graph, value, axis, shift))?.alone())
    }
}

params! {
    struct BroadcastTo {
        /// The result's shape, in which -2 keeps a dimension.
        shape: Dims = Dims::default(),
    }
}

impl Repeating for BroadcastTo {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| {
            let invalid = || error!("shape {input} cannot be broadcast to {}", self.shape);
            let added = self.shape.len().checked_sub(input.len()).ok_or_else(invalid)?;
            let dim = |(axis, &len): (usize, &i64)| match (axis.checked_sub(added).map(|axis| input[axis]), len) {
                (Some(dim), -2) => Ok(dim),
                (None | Some(1 | UNKNOWN), 0..) => Ok(len as usize),
                (Some(dim), 0..) if dim == len as usize => Ok(dim),
                _ => Err(invalid()),
            };
            self.shape.iter().enumerate().map(dim).collect()
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new("_np_transpose", "Puts the axes in another order.", &["a"], Permuted::<Transpose>),
        OpDef::new("_np_moveaxis", "Moves some axes, and keeps the order of the rest.", &["a"], Permuted::<MoveAxis>),
        OpDef::new("_npi_flip", "Reverses the order of elements along axes.", &["data"], Sliced::<Flip>),
        OpDef::new("_npi_rot90", "Turns an array by right angles.", &["data"], Sliced::<Rotate>),
        OpDef::new("_np_roll", "Moves elements along axes, from the end to the start.", &["data"], Composed::<Roll>),
        OpDef::new("_npi_broadcast_to", "Broadcasts an array to a shape.", &["array"], Repeated::<BroadcastTo>),
    ]
}
