//! Operators that repeat elements: broadcasting, tiling and repeating.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather_tensor};

use crate::rules::{around, derive, product, typed_as_first};

/// An operator that broadcasts its first input.
pub trait Repeating: Send + Sync + 'static {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()>;

    /// Shapes for the input and the output under which the one broadcasts to the other.
    fn as_broadcast(&self, input: &Shape, output: &Shape) -> Result<(Shape, Shape)> {
        Ok((input.clone(), output.clone()))
    }
}

pub struct Repeated<R>(pub R);

impl<R: Repeating> Signature for Repeated<R> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_as_first(dtypes)
    }
}

impl<R: Repeating> Operator for Repeated<R> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let (from, to) = self.0.as_broadcast(&g.input_spec(0).shape, &g.shape(dy))?;
        let dy = g.reshape(dy, to)?;
        g.set(0, |g| g.sum_to(dy, from))
    }
}

impl<R: Repeating> Kernel for Repeated<R> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (from, to) = self.0.as_broadcast(inputs[0].shape, outputs[0].shape)?;
        gather_tensor(inputs[0], &Window::broadcast(&from, &to), &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (from, to) = self.0.as_broadcast(&inputs[0].shape, &outputs[0].shape)?;
        gpu.copy(&inputs[0].reshaped(from), &outputs[0].reshaped(to))
    }
}

/// A shape with new lengths along some axes, where it must have that length already or 1.
fn stretched(input: &Shape, lens: impl IntoIterator<Item = (usize, usize)>) -> Result<Shape> {
    lens.into_iter().try_fold(input.clone(), |output, (axis, len)| {
        let dim = input[axis];
        let fits = [1, len, UNKNOWN].contains(&dim) || len == UNKNOWN;
        ensure!(fits, "axis {axis} of shape {input} cannot be broadcast to length {len}");
        Ok(output.with(axis, if len == UNKNOWN && dim != 1 { dim } else { len }))
    })
}

params! {
    struct BroadcastTo {
        /// The result's shape, in which 0 keeps a dimension.
        shape: Dims = Dims::default(),
    }
}

impl Repeating for BroadcastTo {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let target = self.shape.sizes("shape", 0)?;
        derive(shapes, |input| {
            ensure!(input.len() == target.len(), "shape {input} cannot be broadcast to {target}: their ranks differ");
            stretched(input, target.iter().copied().enumerate().filter(|&(_, len)| len != 0))
        })
    }
}

params! {
    struct BroadcastAxis {
        /// The axes to broadcast, which have length 1.
        axis: Dims = Dims::default(),
        /// Their new lengths.
        size: Dims = Dims::default(),
    }
}

impl Repeating for BroadcastAxis {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Self { axis, size } = self;
        ensure!(axis.len() == size.len(), "axis {axis} and size {size} must be equally long");
        derive(shapes, |input| stretched(input, axis.any_axes(input)?.into_iter().zip(size.sizes("size", 0)?.to_vec())))
    }
}

params! {
    struct BroadcastLike {
        /// The axes of lhs to broadcast; all by default.
        lhs_axes: Option<Dims> = None,
        /// The axes of rhs that give their lengths.
        rhs_axes: Option<Dims> = None,
    }
}

impl Repeating for BroadcastLike {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(like) = shapes.partial_input(1) else { return Ok(()) };
        derive(shapes, |input| {
            let (Some(axes), Some(like_axes)) = (&self.lhs_axes, &self.rhs_axes) else {
                ensure!(input.len() == like.len(), "shape {input} cannot be broadcast to {like}: their ranks differ");
                return stretched(input, like.iter().copied().enumerate());
            };
            let are_paired = axes.len() == like_axes.len() && !axes.is_empty();
            ensure!(are_paired, "lhs_axes {axes} and rhs_axes {like_axes} must be equally long, and not empty");
            let lens: Vec<_> = like_axes.iter().map(|&axis| Ok(like[like.axis(axis)?])).collect::<Result<_>>()?;
            stretched(input, axes.any_axes(input)?.into_iter().zip(lens))
        })
    }
}

params! {
    struct Tile {
        /// The number of copies along each of the last axes.
        reps: Dims,
    }
}

impl Tile {
    /// The number of copies and the input's length, for each axis of the result.
    fn factors(&self, input: &Shape) -> Result<Vec<[usize; 2]>> {
        let (reps, rank) = (self.reps.sizes("reps", 0)?, self.reps.len().max(input.len()));
        let dim = |shape: &Shape, axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
        Ok((0..rank).map(|axis| [dim(&reps, axis), dim(input, axis)]).collect())
    }
}

impl Repeating for Tile {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        ensure!(shapes.numpy || !self.reps.contains(&0), "reps {} can hold 0 only with NumPy's shapes", self.reps);
        derive(shapes, |input| Ok(self.factors(input)?.iter().map(|factors| product(factors)).collect()))
    }

    fn as_broadcast(&self, input: &Shape, _: &Shape) -> Result<(Shape, Shape)> {
        let factors = self.factors(input)?;
        Ok((factors.iter().flat_map(|&[_, dim]| [1, dim]).collect(), factors.into_iter().flatten().collect()))
    }
}

params! {
    struct Repeat {
        /// The number of copies of each element.
        repeats: i32,
        /// The axis to repeat along. By default the input is flattened.
        axis: Option<i32> = None,
    }
}

impl Repeating for Repeat {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        ensure!(self.repeats >= 0, "repeats must not be negative, but is {}", self.repeats);
        let repeats = self.repeats as usize;
        derive(shapes, |input| match self.axis.map(|axis| input.axis(axis)).transpose()? {
            Some(axis) => Ok(input.with(axis, product(&[input[axis], repeats]))),
            None => Ok([product(&[product(input), repeats])].into()),
        })
    }

    fn as_broadcast(&self, input: &Shape, _: &Shape) -> Result<(Shape, Shape)> {
        let (outer, len, inner) = around(input, self.axis)?;
        Ok(([outer, len, 1, inner].into(), [outer, len, self.repeats as usize, inner].into()))
    }
}

pub fn operators() -> Vec<OpDef> {
    let tile = |name| OpDef::new(name, "Repeats a whole array along each axis.", &["data"], Repeated::<Tile>);
    vec![
        OpDef::new("broadcast_to", "Repeats axes of length 1 to reach a shape.", &["data"], Repeated::<BroadcastTo>),
        OpDef::new("broadcast_axis broadcast_axes", "Repeats axes of length 1.", &["data"], Repeated::<BroadcastAxis>),
        OpDef::new("broadcast_like", "Broadcasts lhs to the shape of rhs.", &["lhs", "rhs"], Repeated::<BroadcastLike>),
        tile("tile"),
        tile("_npi_tile").standing_for("tile"),
        OpDef::new("repeat _np_repeat", "Repeats each element along an axis.", &["data"], Repeated::<Repeat>),
    ]
}
