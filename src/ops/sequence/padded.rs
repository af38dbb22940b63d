//! Operators on a batch of sequences that are padded to one length.

use std::ops::RangeInclusive;

use mxide_graph::prelude::*;
use mxide_kernels::strided::copy;

use crate::lengths;

params! {
    struct Sequences {
        /// Take each sequence's length from sequence_length, instead of using every step.
        use_sequence_length: bool = false,
        /// The axis of the steps, 0 or 1. The other of the two is the batch.
        axis: i32 = 0,
    }
}

params! {
    struct MaskParams {
        /// Take each sequence's length from sequence_length, instead of masking nothing.
        use_sequence_length: bool = false,
        /// What the padding is set to.
        value: f32 = 0.0,
        /// The axis of the steps, 0 or 1. The other of the two is the batch.
        axis: i32 = 0,
    }
}

#[derive(Clone, Copy)]
enum Action {
    Mask(f32),
    Reverse,
    Last,
}

#[derive(Clone, Copy)]
struct Padded {
    action: Action,
    has_lengths: bool,
    axis: i32,
}

impl Padded {
    fn steps_and_batch(&self, data: &Shape) -> (usize, usize) {
        if self.axis == 0 { (data[0], data[1]) } else { (data[1], data[0]) }
    }

    /// Which run of the data's later axes holds a sequence's step.
    fn row(&self, data: &Shape, step: usize, sequence: usize) -> usize {
        if self.axis == 0 { step * data[1] + sequence } else { sequence * data[1] + step }
    }

    /// The step and the sequence of a [`row`](Self::row).
    fn place(&self, data: &Shape, row: usize) -> (usize, usize) {
        self.steps_and_batch(&[row / data[1], row % data[1]].into())
    }

    fn lengths(&self, inputs: &[Tensor], allowed: fn(usize) -> RangeInclusive<usize>) -> Result<Vec<usize>> {
        let (steps, batch) = self.steps_and_batch(inputs[0].shape);
        lengths::read("sequence_length", inputs.get(1), batch, allowed(steps))
    }

    fn last_rows(&self, inputs: &[Tensor]) -> Result<Vec<usize>> {
        let data = inputs[0].shape;
        ensure!(self.steps_and_batch(data).0 > 0, "sequences of length 0 have no last step");
        let lengths = self.lengths(inputs, |steps| 1..=steps)?;
        lengths.iter().enumerate().map(|(sequence, length)| self.row(data, length - 1, sequence)).try_vec()
    }

    fn mask(&self, value: f32, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        // A length beyond the end does no harm: it masks nothing.
        let (lengths, data) = (self.lengths(inputs, |_| 0..=usize::MAX)?, output.shape);
        let mut filler = OwnedTensor::new(Spec::new([1], output.dtype))?;
        copy(Tensor::of(&[1].into(), &[value]), &mut filler.view_mut());
        let width = data.size_of(2..);
        with_bits!(output.dtype, T => parallel::for_each_row(output.bits::<T>(), width, width, |row, values| {
            let (step, sequence) = self.place(data, row);
            if step >= lengths[sequence] {
                values.fill(filler.view().bits()[0]);
            }
        }));
        Ok(())
    }
}

/// The same on a GPU, where a wrong length is reported later, and must do no harm until then.
impl Padded {
    /// The lengths, along the batch's axis of two. Without any, it is one number for all sequences.
    fn lengths_on_gpu(&self, gpu: &Session, name: &'static str, inputs: &[View], least: usize) -> Result<View> {
        let (steps, batch) = self.steps_and_batch(&inputs[0].shape);
        let Some(lengths) = inputs.get(1) else { return Ok(View::positions([steps + 1]).slice(0, steps, 1)) };
        gpu.check_lengths(name, lengths, least..=steps)?;
        Ok(lengths.reshaped(self.in_order(1, batch)))
    }

    fn in_order(&self, steps: usize, batch: usize) -> [usize; 2] {
        if self.axis == 0 { [steps, batch] } else { [batch, steps] }
    }

    /// As [`row`](Self::row).
    fn row_of(&self, data: &Shape, step: Expr, sequence: Expr) -> Expr {
        if self.axis == 0 { step * data[1] as f64 + sequence } else { sequence * data[1] as f64 + step }
    }

    fn last_rows_on_gpu(&self, gpu: &Session, inputs: &[View]) -> Result<View> {
        let data = &inputs[0].shape;
        let (steps, batch) = self.steps_and_batch(data);
        ensure!(steps > 0, "sequences of length 0 have no last step");
        let lengths = self.lengths_on_gpu(gpu, "SequenceLast", inputs, 1)?;
        let sequences = View::positions(self.in_order(1, batch));
        gpu.compute(&sequences.shape, DType::I64, [&lengths, &sequences], |[length, sequence]| {
            let step = select(length.ge(1.0), length.trunc().min(steps as f64) - 1.0, 0.0);
            self.row_of(data, step, sequence)
        })
    }

    fn reversed_rows_on_gpu(&self, gpu: &Session, inputs: &[View]) -> Result<View> {
        let data = &inputs[0].shape;
        let (steps, batch) = self.steps_and_batch(data);
        let lengths = self.lengths_on_gpu(gpu, "SequenceReverse", inputs, 0)?;
        let places = [self.in_order(steps, 1), self.in_order(1, batch)].map(View::positions);
        gpu.compute([data[0], data[1]], DType::I64, [&lengths, &places[0], &places[1]], |[length, step, sequence]| {
            let length = length.trunc().min(steps as f64);
            self.row_of(data, select(step.lt(length), length - 1.0 - step, step), sequence)
        })
    }

    fn mask_on_gpu(&self, gpu: &Session, value: f32, inputs: &[View], output: &View) -> Result<()> {
        let Some(lengths) = inputs.get(1) else { return Ok(()) };
        gpu.check_lengths("SequenceMask", lengths, 0..=usize::MAX)?;
        let shape = &output.shape;
        let (steps, batch) = self.steps_and_batch(shape);
        let order = if self.axis == 0 { [0, 1, 2] } else { [1, 0, 2] };
        let rows = output.reshaped([shape[0], shape[1], shape.size_of(2..)]).permuted(&order);
        gpu.set(&rows, [&rows, &View::positions([steps, 1, 1]), &lengths.reshaped([batch, 1])], |[x, step, length]| {
            select(step.lt(length.trunc()), x, f64::from(value))
        })
    }
}

/// As one block, with a row for each step of each sequence.
fn as_rows(data: &View) -> View {
    data.reshaped([1, data.shape.size_of(..2), data.shape.size_of(2..)])
}

fn take_rows(data: Tensor, output: &mut TensorMut, source: impl Fn(usize) -> usize + Sync) {
    let width = data.shape.size_of(2..) * data.dtype.size();
    parallel::for_each_row(output.bytes, width, width / 4, |row, bytes| {
        bytes.copy_from_slice(&data.bytes[source(row) * width..][..width]);
    });
}

impl Signature for Padded {
    fn check(&self) -> Result<()> {
        ensure!(matches!(self.axis, 0 | 1), "axis must be 0 or 1, but is {}", self.axis);
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.has_lengths))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut data) = shapes.partial_input(0) else { return Ok(()) };
        ensure!(data.len() >= 2, "data must have an axis of steps and a batch axis, but has shape {data}");
        if self.has_lengths {
            shapes.set_input(1, [self.steps_and_batch(&data).1])?;
        }
        let Action::Last = self.action else { return shapes.same([0], [0]) };
        data.remove(self.axis as usize);
        shapes.set_output(0, data)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        lengths::dtypes(dtypes, 1)
    }
}

impl Operator for Padded {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (name, action) = match self.action {
            Action::Mask(_) => ("SequenceMask", Action::Mask(0.0)),
            Action::Reverse => ("SequenceReverse", Action::Reverse),
            Action::Last => return g.by_adjoint(self),
        };
        g.set(0, |g| {
            let (mut operands, spec) = (g.inputs(), g.input_spec(0));
            operands[0] = g.grad(0);
            Ok(g.add_one(name, Self { action, ..*self }, &operands, spec))
        })
    }
}

impl Kernel for Padded {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        matches!(self.action, Action::Mask(_)).then_some(0)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (data, output) = (inputs[0], &mut outputs[0]);
        match self.action {
            Action::Mask(value) => self.mask(value, inputs, output)?,
            Action::Last => {
                let rows = self.last_rows(inputs)?;
                take_rows(data, output, |sequence| rows[sequence]);
            }
            Action::Reverse => {
                let lengths = self.lengths(inputs, |steps| 0..=steps)?;
                take_rows(data, output, |row| {
                    let (step, sequence) = self.place(data.shape, row);
                    lengths[sequence].checked_sub(step + 1).map_or(row, |step| self.row(data.shape, step, sequence))
                });
            }
        }
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (data, output) = (&inputs[0], &outputs[0]);
        let sources = match self.action {
            Action::Mask(value) => return self.mask_on_gpu(gpu, value, inputs, output),
            Action::Last => self.last_rows_on_gpu(gpu, inputs)?,
            Action::Reverse => self.reversed_rows_on_gpu(gpu, inputs)?,
        };
        gpu.take_rows(&as_rows(data), &sources, output)
    }
}

impl BackwardKernel for Padded {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        let width = gradient.shape.size_of(2..) * gradient.dtype.size();
        gradient.bytes.fill(0);
        for (row, bytes) in self.last_rows(&saved.inputs)?.into_iter().zip(saved.grads[0].bytes.chunks(width)) {
            gradient.bytes[row * width..][..width].copy_from_slice(bytes);
        }
        Ok(())
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let Some(gradient) = &gradients[0] else { return Ok(()) };
        gpu.clear(gradient)?;
        gpu.put_rows(&saved.grads[0], &self.last_rows_on_gpu(gpu, &saved.inputs)?, &as_rows(gradient))
    }
}

pub fn operators() -> Vec<OpDef> {
    const INPUTS: &[&str] = &["data", "sequence_length"];
    let doing = |action| {
        move |Sequences { use_sequence_length, axis }| Padded { action, has_lengths: use_sequence_length, axis }
    };
    let mask = move |MaskParams { use_sequence_length, value, axis }| {
        doing(Action::Mask(value))(Sequences { use_sequence_length, axis })
    };
    vec![
        OpDef::new("SequenceLast", "Takes the last step of each sequence.", INPUTS, doing(Action::Last)),
        OpDef::new("SequenceReverse", "Reverses each sequence, but not its padding.", INPUTS, doing(Action::Reverse)),
        OpDef::new("SequenceMask _npx_sequence_mask", "Sets the padding after each sequence to a value.", INPUTS, mask),
    ]
}
