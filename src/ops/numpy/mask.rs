//! Writing to the places where a mask is true.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::{Reduction, reduce};
use mxide_kernels::strided::{Window, gather_tensor};
use mxide_ops_tensor::rules::{joined, typed_but_for_indices};
use mxide_ops_tensor::{Rows, true_positions};

use crate::building::fitted;
use crate::choose::Where;
use crate::recipe::{Composed, Recipe, shapes_by_building};

/// The axes of the data that a mask spans.
fn masked_axes(data: &Shape, mask: &Shape, start_axis: u32) -> Result<std::ops::Range<usize>> {
    let axes = start_axis as usize..start_axis as usize + mask.len();
    let fits = data.get(axes.clone()) == Some(mask);
    ensure!(fits, "a mask of shape {mask} does not fit shape {data} from axis {start_axis} on");
    Ok(axes)
}

params! {
    struct AssignScalar {
        /// The value to write.
        value: Scalar => "float",
        /// The axis of data where the mask's axes start.
        start_axis: u32 = 0 => "int",
    }
}

impl Recipe for AssignScalar {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_but_for_indices(dtypes, 1)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let (data, mut lined_up) = (graph.shape(inputs[0]), graph.shape(inputs[1]));
        let axes = masked_axes(&data, &lined_up, self.start_axis)?;
        lined_up.resize(data.len() - axes.start, 1);
        let mask = graph.reshape(inputs[1], lined_up)?;
        Where([Some(self.value), None]).build(graph, &[mask, inputs[0]])
    }
}

operator! {
    /// data with value, broadcast, at the places where mask is true.
    "_npi_boolean_mask_assign_tensor" ("data", "mask", "value") => struct AssignTensor {
        /// The axis of data where the mask's axes start.
        start_axis: u32 = 0 => "int",
    }
}

impl AssignTensor {
    /// The chosen rows of the data, and their shape.
    fn chosen(&self, data: &Shape, mask: Tensor) -> Result<(Rows, Shape)> {
        let (axes, positions) = (masked_axes(data, mask.shape, self.start_axis)?, true_positions(mask)?);
        let shape = joined(&[&data[..axes.start], &[positions.len()], &data[axes.end..]]);
        Ok((Rows { len: mask.shape.size(), width: data.size_of(axes.end..), positions }, shape))
    }
}

impl Signature for AssignTensor {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let (Some(data), Some(mask)) = (shapes.input(0), shapes.input(1)) else { return Ok(()) };
        masked_axes(&data, &mask, self.start_axis).map(drop)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_but_for_indices(dtypes, 1)
    }
}

impl Operator for AssignTensor {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (operands, clear) =
            ([g.grad(0), g.input(1)], AssignScalar { value: 0.0.into(), start_axis: self.start_axis });
        g.set(0, |g| Ok(clear.build(g, &operands)?[0]))?;
        g.by_kernel(self, &[2], &[1], &[])
    }
}

impl Kernel for AssignTensor {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let ((rows, shape), value) = (self.chosen(outputs[0].shape, inputs[1])?, inputs[2]);
        if rows.positions.is_empty() {
            return Ok(());
        }
        let window = Window::broadcast(&fitted(value.shape, &shape)?, &shape);
        let mut part = OwnedTensor::new(Spec::new(shape, value.dtype))?;
        gather_tensor(value, &window, &mut part.view_mut());
        with_bits!(value.dtype, T => rows.write::<T>(part.view().bits(), outputs[0].bits()));
        Ok(())
    }
}

impl BackwardKernel for AssignTensor {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let (Some(gradient), dy) = (&mut gradients[2], saved.grads[0]) else { return Ok(()) };
        let (rows, shape) = self.chosen(dy.shape, saved.inputs[1])?;
        let (mut part, mut sums) = (Scratch::<f64>::new(shape.size())?, Scratch::zeroed(gradient.shape.size())?);
        if !part.is_empty() {
            rows.read(&dy.cast()?, &mut part);
            reduce(Reduction::Sum, &part, &shape, &fitted(gradient.shape, &shape)?, &mut sums)?;
        }
        gradient.store(&sums);
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    let (name, about) = ("_npi_boolean_mask_assign_scalar", "data with one value at the places where mask is true.");
    vec![OpDef::new(name, about, &["data", "mask"], Composed::<AssignScalar>), AssignTensor::def()]
}
