//! Joining arrays along an axis, and splitting them.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, copy_run, gather_tensor, scatter_tensor};

use crate::rules::{derive, joined};

/// The windows of consecutive pieces of an axis.
fn pieces(whole: &Shape, axis: usize, lens: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Window> {
    lens.into_iter().scan(0, move |start, len| {
        *start += len;
        Some(Window::whole(whole).slice(axis, *start - len, len, 1))
    })
}

/// Sets the gradient of an input that was split along an axis into pieces of these lengths.
fn join_gradients(g: &mut Backward, axis: usize, lens: impl IntoIterator<Item = usize>) -> Result<()> {
    let whole = g.input_spec(0);
    let part = |(output, len)| {
        let grad = g.grad(output);
        g.reshape(grad, whole.shape.with(axis, len))
    };
    let parts: Values = lens.into_iter().enumerate().map(part).collect::<Result<_>>()?;
    let concat = Concat { num_args: parts.len() as i32, dim: axis as i32 };
    g.set(0, |g| Ok(g.add_one("Concat", concat, &parts, whole)))
}

/// Copies the inputs to pieces of the output with these lengths.
fn join(inputs: &[Tensor], output: &mut TensorMut, axis: usize, lens: impl IntoIterator<Item = usize>) {
    let windows = pieces(output.shape, axis, lens);
    inputs.iter().zip(windows).for_each(|(&input, window)| scatter_tensor(input, &window, output));
}

/// Makes each of the output's rows of one row of each input.
fn join_rows<T: Element>(inputs: &[Tensor], rows: usize, output: &mut [T]) {
    let row_len = output.len() / rows;
    let sources = Vec::from_iter(inputs.iter().map(|input| (input.bits::<T>(), input.shape.size() / rows)));
    parallel::for_each_row(output, row_len, row_len, |row, mut target| {
        for &(source, len) in &sources {
            let part = target.split_off_mut(..len).expect("the rows add up to the output's");
            copy_run(&source[row * len..][..len], part);
        }
    });
}

/// Copies pieces of the input with these lengths to the outputs.
fn split(input: Tensor, outputs: &mut [TensorMut], axis: usize, lens: impl IntoIterator<Item = usize>) {
    let windows = pieces(input.shape, axis, lens);
    outputs.iter_mut().zip(windows).for_each(|(output, window)| gather_tensor(input, &window, output));
}

/// As [`join`] or [`split`], on a GPU.
fn copy_pieces(gpu: &Session, whole: &View, parts: &[View], axis: usize, is_joined: bool) -> Result<()> {
    let across = whole.shape.with(axis, 1).size().max(1);
    let windows = pieces(&whole.shape, axis, parts.iter().map(|part| part.shape.size() / across));
    parts
        .iter()
        .zip(windows.map(|window| whole.through(window)))
        .try_for_each(|(part, piece)| if is_joined { gpu.copy(part, &piece) } else { gpu.copy(&piece, part) })
}

fn check_count(num_args: i32) -> Result<()> {
    ensure!(num_args > 0, "num_args must be positive, but is {num_args}");
    Ok(())
}

/// Where an axis of an image goes when its channels move to the end.
fn channels_last_axis(axis: usize, rank: usize) -> i32 {
    (if axis == 1 { rank - 1 } else { axis.saturating_sub(1) }) as i32
}

operator! {
    /// Joins arrays along an axis.
    "Concat" | "concat" | "_sparse_concat" ("data[]") => pub struct Concat {
        /// The number of inputs.
        pub num_args: i32,
        /// The axis to join along.
        pub dim: i32 = 1,
    }
}

impl Signature for Concat {
    fn check(&self) -> Result<()> {
        check_count(self.num_args)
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
            common = merged.ok_or_else(|| {
                error!("Incompatible input shape: shapes {first} and {shape} cannot be joined along axis {axis}")
            })?;
        }
        (0..inputs.len()).try_for_each(|index| shapes.set_input(index, &common))?;
        let lens = inputs.iter().map(|input| input.as_ref().map_or(UNKNOWN, |input| input[axis]));
        shapes.set_output(0, common.with(axis, lens.fold(0, usize::saturating_add)))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for Concat {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.axis(self.dim).ok()?, inputs.len())
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let (whole, specs) = (g.shape(dy), g.specs(&g.inputs()));
        let axis = whole.axis(self.dim)?;
        let mut windows = pieces(&whole, axis, specs.iter().map(|spec| spec.shape[axis])).enumerate();
        windows.try_for_each(|(input, window)| g.set(input, |g| Ok(g.gather(dy, window))))
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let shape = &inputs[0].shape;
        let twin = Self { dim: channels_last_axis(shape.axis(self.dim).ok()?, shape.len()), ..*self };
        Some(NhwcTwin { op: Op::internal("Concat", twin), images: inputs.len() })
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let have_one_type = inputs.iter().all(|(_, spec)| spec.dtype == inputs[0].1.dtype);
        Ok(crate::sparse::concat(inputs).filter(|_| self.dim == 0 && have_one_type))
    }
}

impl Kernel for Concat {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let output = &mut outputs[0];
        let axis = output.shape.axis(self.dim)?;
        // With many short rows, a pass for each input would fetch the output again and again.
        let rows = output.shape.size_of(..axis);
        if rows >= 64 && inputs.iter().all(|input| input.dtype == output.dtype) {
            with_bits!(output.dtype, B => join_rows::<B>(inputs, rows, output.bits()));
            return Ok(());
        }
        let windows = pieces(output.shape, axis, inputs.iter().map(|input| input.shape[axis]));
        for (&input, window) in inputs.iter().zip(windows) {
            if input.dtype == output.dtype {
                scatter_tensor(input, &window, output);
            } else {
                scatter_tensor(OwnedTensor::converted(input, output.dtype)?.view(), &window, output);
            }
        }
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        copy_pieces(gpu, &outputs[0], inputs, outputs[0].shape.axis(self.dim)?, true)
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

impl Signature for Split {
    fn check(&self) -> Result<()> {
        ensure!(self.num_outputs > 0, "num_outputs must be positive, but is {}", self.num_outputs);
        Ok(())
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
}

impl Operator for Split {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let shape = Some(&inputs[0].shape).filter(|_| !self.squeeze_axis)?;
        let twin = Self { axis: channels_last_axis(shape.axis(self.axis).ok()?, shape.len()), ..*self };
        Some(NhwcTwin { op: Op::internal("SliceChannel", twin), images: 1 })
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.axis(self.axis).ok()?, 1)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (whole, count) = (g.input_spec(0).shape, g.output_count());
        let axis = whole.axis(self.axis)?;
        join_gradients(g, axis, std::iter::repeat_n(whole[axis] / count, count))
    }
}

impl Kernel for Split {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (whole, axis) = (inputs[0].shape, inputs[0].shape.axis(self.axis)?);
        split(inputs[0], outputs, axis, std::iter::repeat(whole[axis] / outputs.len()));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        copy_pieces(gpu, &inputs[0], outputs, inputs[0].shape.axis(self.axis)?, false)
    }
}

operator! {
    /// Splits an array along an axis, at given places or into a number of parts.
    "_split_v2" | "_npi_split" ("data") => pub struct SplitAt {
        /// Where each part starts, from 0 on.
        pub indices: Dims,
        /// The axis to split.
        pub axis: i32 = 1,
        /// Drop the axis from the parts, in which it must have length 1.
        pub squeeze_axis: bool = false,
        /// If positive, the number of parts, of which the first may be longer by one. It overrides indices.
        pub sections: i32 = 0,
    }
}

impl SplitAt {
    fn count(&self) -> usize {
        if self.sections > 0 { self.sections as usize } else { self.indices.len() }
    }

    /// The axis, and the length of each part.
    fn lens(&self, whole: &Shape) -> Result<(usize, Vec<usize>)> {
        let (axis, count) = (whole.axis(self.axis)?, self.count());
        let len = whole[axis];
        if len == 0 || (len == UNKNOWN && self.sections > 0) {
            return Ok((axis, vec![len; count]));
        }
        if self.sections > 0 {
            return Ok((axis, (0..count).map(|part| len / count + usize::from(part < len % count)).collect()));
        }
        let bounds = [&self.indices[..], &[len.try_into().unwrap_or(i64::MAX)]].concat();
        let are_valid = bounds[0] == 0 && bounds.is_sorted();
        ensure!(are_valid, "indices {} must rise from 0, and stay within axis {axis} of shape {whole}", self.indices);
        let mut lens: Vec<_> = bounds.windows(2).map(|pair| (pair[1] - pair[0]) as usize).collect();
        if len == UNKNOWN {
            lens[count - 1] = UNKNOWN;
        }
        Ok((axis, lens))
    }
}

impl Signature for SplitAt {
    fn check(&self) -> Result<()> {
        ensure!(self.count() > 0, "it needs indices, or a positive number of sections");
        Ok(())
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.count())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (axis, lens) = self.lens(&input)?;
        for (output, len) in lens.into_iter().enumerate() {
            let mut part = input.with(axis, len);
            if self.squeeze_axis {
                ensure!([1, UNKNOWN].contains(&len), "squeeze_axis needs parts of length 1, but one has {len}");
                part.remove(axis);
            }
            shapes.set_output(output, part)?;
            if let Some(mut part) = shapes.partial_output(output).filter(|_| input.len() > 1 || !self.squeeze_axis) {
                if self.squeeze_axis {
                    part.insert(axis, 1);
                }
                shapes.set_input(0, part.with(axis, UNKNOWN))?;
            }
        }
        Ok(())
    }
}

impl Operator for SplitAt {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.axis(self.axis).ok()?, 1)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (axis, lens) = self.lens(&g.input_spec(0).shape)?;
        join_gradients(g, axis, lens)
    }
}

impl Kernel for SplitAt {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.lens(inputs[0].shape).map(|(axis, lens)| split(inputs[0], outputs, axis, lens))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        copy_pieces(gpu, &inputs[0], outputs, inputs[0].shape.axis(self.axis)?, false)
    }
}

operator! {
    /// Joins arrays of one shape along a new axis.
    "stack" ("data[]") => pub struct Stack {
        /// The new axis's place in the result.
        axis: i32 = 0,
        /// The number of inputs.
        num_args: i32,
    }
}

impl Signature for Stack {
    fn check(&self) -> Result<()> {
        check_count(self.num_args)
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let count = shapes.input_count();
        shapes.same(0..count, [])?;
        derive(shapes, |part| {
            let (before, after) = part.split_at(mxide_tensor::resolve_axis(self.axis.into(), part.len() + 1)?);
            Ok(joined(&[before, &[count], after]))
        })
    }
}

impl Operator for Stack {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let axis = g.shape(dy).axis(self.axis)?;
        (0..g.input_count()).try_for_each(|input| g.set(input, |g| Ok(g.slice(dy, axis, input, 1))))
    }
}

impl Kernel for Stack {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs[0].shape.axis(self.axis).map(|axis| join(inputs, &mut outputs[0], axis, std::iter::repeat(1)))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        copy_pieces(gpu, &outputs[0], inputs, outputs[0].shape.axis(self.axis)?, true)
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Concat::def(), Split::def(), SplitAt::def(), Stack::def(), crate::join_parameters::def()]
}
