//! Joining arrays along an axis, and splitting them.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather_tensor, scatter_tensor};

/// The windows of consecutive pieces of an axis.
fn pieces(whole: &Shape, axis: usize, lens: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Window> {
    lens.into_iter().scan(0, move |start, len| {
        *start += len;
        Some(Window::whole(whole).slice(axis, *start - len, len, 1))
    })
}

/// Where an axis of an image goes when its channels move to the end.
fn channels_last_axis(axis: usize, rank: usize) -> i32 {
    (if axis == 1 { rank - 1 } else { axis.saturating_sub(1) }) as i32
}

operator! {
    /// Joins arrays along an axis.
    "Concat" | "concat" | "_sparse_concat" ("data[]") => struct Concat {
        /// The number of inputs.
        num_args: i32,
        /// The axis to join along.
        dim: i32 = 1,
    }
}

impl Operator for Concat {
    fn check(&self) -> Result<()> {
        ensure!(self.num_args > 0, "num_args must be positive, but is {}", self.num_args);
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits::on(Operands::Any)
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let inputs: Vec<_> = (0..shapes.input_count()).map(|index| shapes.partial_input(index)).collect();
        let output = shapes.partial_output(0);
        let Some(first) = inputs.iter().chain([&output]).flatten().next() else { return Ok(()) };
        let axis = first.axis(self.dim)?;
        let mut common = first.with(axis, UNKNOWN);
        for shape in inputs.iter().chain([&output]).flatten() {
            let merged = (shape.len() == common.len()).then(|| common.merge(&shape.with(axis, UNKNOWN))).flatten();
            common = merged.ok_or_else(|| error!("shapes {first} and {shape} cannot be joined along axis {axis}"))?;
        }
        (0..inputs.len()).try_for_each(|index| shapes.set_input(index, &common))?;
        let lens = inputs.iter().map(|input| input.as_ref().map_or(UNKNOWN, |input| input[axis]));
        shapes.set_output(0, common.with(axis, lens.fold(0, usize::saturating_add)))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (whole, axis) = (outputs[0].shape, outputs[0].shape.axis(self.dim)?);
        for (&input, window) in inputs.iter().zip(pieces(whole, axis, inputs.iter().map(|input| input.shape[axis]))) {
            scatter_tensor(input, &window, &mut outputs[0]);
        }
        Ok(())
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let (whole, specs) = (g.shape(dy), g.specs(&g.inputs()));
        let axis = whole.axis(self.dim)?;
        let mut windows = pieces(&whole, axis, specs.iter().map(|spec| spec.shape[axis])).enumerate();
        windows.try_for_each(|(input, window)| g.set(input, |g| Ok(g.gather(dy, window))))
    }

    fn channels_last(&self, inputs: &[Spec]) -> Option<ChannelsLast> {
        let shape = &inputs[0].shape;
        let twin = Self { dim: channels_last_axis(shape.axis(self.dim).ok()?, shape.len()), ..*self };
        Some(ChannelsLast { op: Op::internal("Concat", twin), images: inputs.len(), is_preferred: false })
    }
}

operator! {
    /// Splits an array into equal parts along an axis.
    "SliceChannel" | "split" ("data") => struct Split {
        /// The number of parts, which must divide the axis's length.
        num_outputs: i32,
        /// The axis to split.
        axis: i32 = 1,
        /// Drop the axis from the parts, in which it must have length 1.
        squeeze_axis: bool = false,
    }
}

impl Operator for Split {
    fn check(&self) -> Result<()> {
        ensure!(self.num_outputs > 0, "num_outputs must be positive, but is {}", self.num_outputs);
        Ok(())
    }

    fn traits(&self) -> Traits {
        Traits::on(Operands::Any)
    }

    fn outputs(&self) -> Names {
        Names::numbered("output", self.num_outputs as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (axis, count) = (input.axis(self.axis)?, shapes.output_count());
        let (len, mut part) = (input[axis], input.clone());
        ensure!(
            len == UNKNOWN || len % count == 0,
            "axis {axis} of shape {input} cannot be split into {count} equal parts"
        );
        part[axis] = if len == UNKNOWN { UNKNOWN } else { len / count };
        let is_squeezed = self.squeeze_axis && (input.len() > 1 || shapes.numpy);
        if self.squeeze_axis {
            ensure!(
                [UNKNOWN, count].contains(&len),
                "squeeze_axis needs parts of length 1, but axis {axis} of {input} has {len}"
            );
            part.drain(axis..axis + usize::from(is_squeezed));
        }
        shapes.set_output(0, &part)?;
        shapes.same([], 0..count)?;
        let mut whole = shapes.partial_output(0).unwrap_or(part);
        if is_squeezed {
            whole.insert(axis, 1);
        }
        shapes.set_input(0, whole.with(axis, whole[axis].saturating_mul(count)))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (whole, axis) = (inputs[0].shape, inputs[0].shape.axis(self.axis)?);
        let windows = pieces(whole, axis, std::iter::repeat(whole[axis] / outputs.len()));
        outputs.iter_mut().zip(windows).for_each(|(output, window)| gather_tensor(inputs[0], &window, output));
        Ok(())
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let whole = g.input_spec(0);
        let axis = whole.shape.axis(self.axis)?;
        let part = whole.shape.with(axis, whole.shape[axis] / g.output_count());
        g.set(0, |g| {
            let grads: Values = (0..g.output_count()).map(|output| g.grad(output)).collect();
            let parts: Values = grads.into_iter().map(|grad| g.reshape(grad, &part)).collect::<Result<_>>()?;
            Ok(g.add_one("Concat", Concat { num_args: self.num_outputs, dim: axis as i32 }, &parts, whole))
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Concat::def(), Split::def()]
}
