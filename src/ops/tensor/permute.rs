//! Operators that put axes in another order.

use mxide_graph::builtin::Permute;
use mxide_graph::prelude::*;

use crate::rules::{derive, product};

/// An operator that reorders the axes of its input.
pub trait Permuting: Send + Sync + 'static {
    /// The input's shape with any axes split, and the order that those go in.
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)>;

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(known) = shapes.partial_input(0).or(shapes.partial_output(0)) else { return Ok(()) };
        let order = self.plan(&known)?.1;
        derive(shapes, |input| Ok(input.permuted(&order)))?;
        shapes.partial_output(0).map_or(Ok(()), |output| {
            // Without NumPy's semantics, a scalar may have become a vector.
            if order.is_empty() { Ok(()) } else { shapes.set_input(0, output.permuted(&Permute::inverse(&order))) }
        })
    }
}

pub struct Permuted<P>(pub P);

impl<P: Permuting> Signature for Permuted<P> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }
}

impl<P: Permuting> Operator for Permuted<P> {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

/// The passes know the graph's own transposes, and cancel those that meet.
impl<P: Permuting> Expand for Permuted<P> {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let (split, order) = self.0.plan(&graph.shape(inputs[0]))?;
        let parts = graph.reshape(inputs[0], split)?;
        Ok(graph.permute(parts, &order).alone())
    }
}

params! {
    struct Transpose {
        /// For each axis of the result, the input's axis. By default the axes are reversed.
        axes: Dims = Dims::default(),
    }
}

impl Permuting for Transpose {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let order = if self.axes.is_empty() { (0..input.len()).rev().collect() } else { self.axes.axes(input)? };
        ensure!(order.len() == input.len(), "the axes {} must name each axis of shape {input}", self.axes);
        Ok((input.clone(), order))
    }
}

params! {
    struct Swap {
        /// One axis.
        dim1: i32 = 0,
        /// The other axis.
        dim2: i32 = 0,
    }
}

impl Permuting for Swap {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let mut order: Vec<_> = (0..input.len()).collect();
        order.swap(input.axis(self.dim1)?, input.axis(self.dim2)?);
        Ok((input.clone(), order))
    }
}

params! {
    struct Block {
        /// The side of the square blocks of pixels.
        block_size: i32,
    }
}

impl Block {
    /// The block's side and the four dimensions of a batch of images.
    fn with_images(&self, shape: &Shape) -> Result<[usize; 5]> {
        ensure!(self.block_size > 0, "block_size must be positive, but is {}", self.block_size);
        let &[batch, channels, height, width] = &shape[..] else { bail!("shape {shape} must have 4 dimensions") };
        ensure!(!shape.contains(&0), "shape {shape} must not be empty");
        Ok([self.block_size as usize, batch, channels, height, width])
    }
}

fn divide(what: &str, dim: usize, by: usize) -> Result<usize> {
    ensure!(dim == UNKNOWN || dim.is_multiple_of(by), "the {what} {dim} is no multiple of {by}");
    Ok(if dim == UNKNOWN { UNKNOWN } else { dim / by })
}

struct DepthToSpace(Block);

impl Permuting for DepthToSpace {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let [side, batch, channels, height, width] = self.0.with_images(input)?;
        Ok(([batch, side, side, divide("depth", channels, side * side)?, height, width].into(), vec![0, 3, 4, 1, 5, 2]))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| {
            let (split, order) = self.plan(input)?;
            let dims = split.permuted(&order);
            Ok([dims[0], dims[1], product(&dims[2..4]), product(&dims[4..])].into())
        })
    }
}

struct SpaceToDepth(Block);

impl Permuting for SpaceToDepth {
    fn plan(&self, input: &Shape) -> Result<(Shape, Vec<usize>)> {
        let [side, batch, channels, height, width] = self.0.with_images(input)?;
        let (rows, columns) = (divide("height", height, side)?, divide("width", width, side)?);
        Ok(([batch, channels, rows, side, columns, side].into(), vec![0, 3, 5, 1, 2, 4]))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| {
            let (split, order) = self.plan(input)?;
            let dims = split.permuted(&order);
            Ok([dims[0], product(&dims[1..4]), dims[4], dims[5]].into())
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    let (to_space, to_depth) = (|block| Permuted(DepthToSpace(block)), |block| Permuted(SpaceToDepth(block)));
    vec![
        OpDef::new("transpose", "Puts the axes in another order.", &["data"], Permuted::<Transpose>),
        OpDef::new("SwapAxis swapaxes _npi_swapaxes", "Exchanges two axes.", &["data"], Permuted::<Swap>),
        OpDef::new("depth_to_space", "Spreads the channels of images over blocks of pixels.", &["data"], to_space),
        OpDef::new("space_to_depth", "Moves blocks of pixels of images into their channels.", &["data"], to_depth),
    ]
}
