//! Arrays that describe shapes, and positions in them.

use mxide_graph::prelude::*;

use crate::rows::{Overflow, store_indices};
use crate::rules::{derive, joined};

/// An operator whose int64 output depends only on its input's shape.
trait Describing: Send + Sync + 'static {
    fn shape(&self, input: &Shape) -> Result<Shape>;
    fn describe(&self, input: &Shape, output: &mut [i64]) -> Result<()>;
}

struct Described<D>(D);

impl<D: Describing> Signature for Described<D> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.0.shape(input))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

impl<D: Describing> Operator for Described<D> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl<D: Describing> Kernel for Described<D> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.0.describe(inputs[0].shape, outputs[0].data())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let mut description = OwnedTensor::new(outputs[0].spec())?;
        self.0.describe(&inputs[0].shape, description.view_mut().data())?;
        gpu.write(&description.buffer, &outputs[0])
    }
}

/// Some numbers that follow from a shape, as many whatever its dimensions are.
struct Measures(fn(&Shape) -> Shape);

impl Describing for Measures {
    fn shape(&self, input: &Shape) -> Result<Shape> {
        Ok([self.0(input).len()].into())
    }

    fn describe(&self, input: &Shape, output: &mut [i64]) -> Result<()> {
        output.iter_mut().zip(self.0(input).iter()).for_each(|(output, &measure)| *output = measure as i64);
        Ok(())
    }
}

params! {
    struct IndexArray {
        /// The axes whose coordinates to give; all by default.
        axes: Option<Dims> = None,
    }
}

impl IndexArray {
    fn axes(&self, input: &Shape) -> Result<Vec<usize>> {
        match &self.axes {
            // As in MXNet, an axis out of range wraps around.
            Some(axes) => axes.iter().map(|&axis| input.axis(axis.rem_euclid(input.len().max(1) as i64))).collect(),
            None => Ok((0..input.len()).collect()),
        }
    }
}

impl Describing for IndexArray {
    fn shape(&self, input: &Shape) -> Result<Shape> {
        Ok(joined(&[input, &[self.axes(input)?.len()]]))
    }

    fn describe(&self, input: &Shape, output: &mut [i64]) -> Result<()> {
        let (axes, strides) = (self.axes(input)?, input.strides());
        parallel::for_each_row(output, axes.len(), 8 * axes.len(), |at, row| {
            row.iter_mut().zip(&axes).for_each(|(output, &axis)| *output = (at / strides[axis] % input[axis]) as i64);
        });
        Ok(())
    }
}

params! {
    struct Grid {
        /// The shape that the indices point into. Its first dimension may be -1, for any.
        shape: MaybeDims = MaybeDims(None),
    }
}

impl Grid {
    fn dims(&self) -> Result<Shape> {
        let dims = Shape::from_signed(self.shape.0.iter().flat_map(|dims| dims.0.clone()))?;
        ensure!(!dims.is_empty(), "shape must be given, with at least one dimension");
        Spec::new(Shape::of(&dims[1..]), DType::U8).check()?;
        let most = i64::MAX as usize / dims.size_of(1..).max(1);
        ensure!(dims[0] == UNKNOWN || dims[0] <= most, "shape {dims} is too large");
        Ok(dims.with(0, dims[0].min(most)))
    }
}

/// Turns rows of coordinates into flat indices, or back.
struct Ravel {
    grid: Grid,
    is_inverse: bool,
}

impl Signature for Ravel {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let rank = self.grid.dims()?.len();
        if self.is_inverse {
            if let Some(coordinates) = shapes.partial_output(0).filter(|coordinates| coordinates.len() > 1) {
                shapes.set_input(0, Shape::of(&coordinates[1..]))?;
            }
            return derive(shapes, |flat| Ok(joined(&[&[rank], flat])));
        }
        shapes.set_output(0, [UNKNOWN])?;
        shapes.set_input(0, [rank, shapes.output(0).map_or(UNKNOWN, |flat| flat[0])])?;
        derive(shapes, |coordinates| Ok([coordinates[1]].into()))
    }
}

impl Operator for Ravel {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Ravel {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (dims, given, output) = (self.grid.dims()?, inputs[0], &mut outputs[0]);
        let (strides, dtype) = (dims.strides(), output.dtype);
        let store = |indices: &[i64], bytes: &mut [u8]| {
            let bytes = &mut bytes[..indices.len() * dtype.size()];
            store_indices(indices, &mut TensorMut { shape: &[indices.len()].into(), dtype, bytes })
        };
        // As in MXNet, nothing need lie inside the shape: the first axis has no bound, and the others carry over.
        if !self.is_inverse {
            let count = output.shape.size();
            return parallel::try_for_rows(output.bytes, dtype.size(), dims.len(), |first, bytes| {
                let mut sums = Scratch::<i64>::zeroed(bytes.len() / dtype.size())?;
                for (start, &stride) in (first..).step_by(count).zip(strides.iter()) {
                    Overflow::Refuse.for_each_tile(given, start..start + sums.len(), |done, tile| {
                        let pairs = sums[done..].iter_mut().zip(tile);
                        pairs.for_each(|(sum, at)| *sum = sum.wrapping_add(at.wrapping_mul(stride as i64)));
                        Ok(())
                    })?;
                }
                store(&sums, bytes)
            });
        }
        for (axis, bytes) in output.bytes.chunks_mut(given.shape.size() * dtype.size()).enumerate() {
            let [len, stride] = [dims[axis] as i64, strides[axis] as i64];
            ensure!(stride > 0, "shape {dims} has no elements");
            parallel::try_for_rows(bytes, dtype.size(), 8, |first, bytes| {
                Overflow::Refuse.for_each_tile(given, first..first + bytes.len() / dtype.size(), |done, tile| {
                    for index in &mut *tile {
                        let steps = if stride == 1 { *index } else { *index / stride };
                        *index = if axis == 0 { steps } else { steps % len };
                    }
                    store(tile, &mut bytes[done * dtype.size()..])
                })
            })?;
        }
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    let measure = |names, about, measures: fn(&Shape) -> Shape| {
        OpDef::new(names, about, &["data"], move |()| Described(Measures(measures)))
    };
    let ravel = |names, about, is_inverse| OpDef::new(names, about, &["data"], move |grid| Ravel { grid, is_inverse });
    vec![
        measure("shape_array _npx_shape_array", "The shape of an array.", Shape::clone),
        measure("size_array", "The number of elements of an array.", |shape| [shape.size()].into()),
        OpDef::new("_contrib_index_array", "The coordinates of each element.", &["data"], Described::<IndexArray>),
        ravel("_ravel_multi_index ravel_multi_index", "The flat index of each column of coordinates.", false),
        ravel("_unravel_index unravel_index", "The coordinates of each flat index, along a new first axis.", true),
    ]
}
