//! Deleting slices across an axis.

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::{product, typed_as_first};
use mxide_ops_tensor::{Rows, resolve_slice};

use crate::count::check_found;

/// The first position of a slice, its length and its step.
pub fn slice_of(len: usize, start: Option<i32>, stop: Option<i32>, step: Option<i32>) -> Result<(usize, usize, isize)> {
    ensure!(step != Some(0), "step must not be 0");
    Ok(resolve_slice(len, start.map(i64::from), stop.map(i64::from), step.unwrap_or(1).into()))
}

/// An index that counts from the end of `len` if negative, and must be less than `bound`.
pub fn resolve_index(index: i64, len: usize, bound: usize) -> Result<usize> {
    let position = usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&at| at < bound);
    position.ok_or_else(|| error!("index {index} is out of bounds for an axis of length {len}"))
}

operator! {
    /// An array without some slices across an axis. Indices in obj that are negative or too large are ignored.
    "_npi_delete" ("arr", "obj") => pub struct Delete {
        /// The start of the slice of places.
        start: Option<i32> = None,
        /// The end of the slice of places.
        stop: Option<i32> = None,
        /// The step of the slice of places, in place of the input obj.
        step: Option<i32> = None,
        /// The one place, in place of the input obj.
        int_ind: Option<i32> = None,
        /// The axis to delete along. By default the input is flattened.
        axis: Option<i32> = None,
    }
}

impl Delete {
    fn has_input(&self) -> bool {
        self.step.is_none() && self.int_ind.is_none()
    }

    fn layout(&self, input: &Shape) -> Result<(Shape, usize)> {
        self.axis.map_or(Ok(([product(input)].into(), 0)), |axis| Ok((input.clone(), input.axis(axis)?)))
    }

    /// The places that the parameters name, as a slice.
    fn named(&self, len: usize) -> Result<(usize, usize, isize)> {
        match self.int_ind.filter(|_| self.step.is_none()) {
            Some(index) => Ok((resolve_index(index.into(), len, len)?, 1, 1)),
            None => slice_of(len, self.start, self.stop, self.step),
        }
    }

    /// The places in order, each once.
    fn deleted(&self, inputs: &[Tensor], len: usize) -> Result<Vec<usize>> {
        let mut places = if self.has_input() {
            inputs[1].cast::<i64>()?.iter().map(|&at| at as usize).filter(|&at| at < len).try_vec()?
        } else {
            let (first, count, step) = self.named(len)?;
            (0..count).map(|at| first.wrapping_add_signed(at as isize * step)).try_vec()?
        };
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    /// The rows that stay, and their shape.
    fn kept(&self, inputs: &[Tensor]) -> Result<(Rows, Shape)> {
        let (shape, axis) = self.layout(inputs[0].shape)?;
        let (_, len, width) = shape.around(axis);
        let mut deleted = self.deleted(inputs, len)?.into_iter().peekable();
        let positions = (0..len).filter(|at| deleted.next_if_eq(at).is_none()).try_vec()?;
        let shape = shape.with(axis, positions.len());
        Ok((Rows { len, width, positions }, shape))
    }
}

impl Signature for Delete {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.has_input()))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0).filter(|_| !self.has_input()) else { return Ok(()) };
        let (shape, axis) = self.layout(&input)?;
        if shape[axis] == UNKNOWN {
            return shapes.set_output(0, shape);
        }
        shapes.set_output(0, shape.with(axis, shape[axis] - self.named(shape[axis])?.1))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_as_first(dtypes)
    }
}

impl Operator for Delete {
    fn compute(&self) -> Compute<'_> {
        if self.has_input() { Compute::Dynamic(self) } else { Compute::Kernel(self) }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_adjoint(self)
    }
}

impl Dynamic for Delete {
    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        let (shape, axis) = self.layout(inputs[0].shape)?;
        Ok(vec![shape.with(axis, shape[axis] - self.deleted(inputs, shape[axis])?.len())])
    }
}

impl Kernel for Delete {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (rows, shape) = self.kept(inputs)?;
        check_found(&shape, &outputs[0])?;
        with_bits!(inputs[0].dtype, T => rows.read::<T>(inputs[0].bits(), outputs[0].bits()));
        Ok(())
    }
}

impl BackwardKernel for Delete {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        let rows = self.kept(&saved.inputs)?.0;
        with_number!(gradient.dtype, T => rows.accumulate::<T>(saved.grads[0].data(), gradient.data()));
        Ok(())
    }
}
