//! Adding a border to an array.

use mxide_graph::NhwcTwin;
use mxide_graph::passes::to_last;
use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

use crate::rules::derive;
use crate::sums::wrapping_add;

choice! {
    pub enum Mode { Constant = "constant", Edge = "edge", Reflect = "reflect" }
}

operator! {
    /// Adds a border along each axis.
    "Pad" | "pad" ("data") => pub struct Pad {
        /// Whether the border is constant_value, repeats the edge, or mirrors what lies inside the edge.
        mode: Mode,
        /// The border's width before and after each axis in turn.
        pad_width: Dims,
        /// The border's value in constant mode.
        constant_value: Scalar = Scalar::Integer(0),
    }
}

impl Pad {
    fn before(&self, axis: usize) -> usize {
        self.pad_width[2 * axis] as usize
    }

    /// The position in the input that one in the output copies, along an axis of the input with some length.
    fn source(&self, axis: usize, position: usize, len: usize) -> Option<usize> {
        let (at, last) = (position as i64 - self.pad_width[2 * axis], len as i64 - 1);
        match self.mode {
            Mode::Constant => (0..=last).contains(&at).then_some(at as usize),
            Mode::Edge => Some(at.clamp(0, last) as usize),
            Mode::Reflect => Some((last - (last - at.abs()).abs()) as usize),
        }
    }

    /// The last axis that has a border. A row is that axis, with a run of all later ones at each position.
    fn row_axis(&self) -> usize {
        self.pad_width.chunks(2).rposition(|pair| pair != [0, 0]).unwrap_or(0)
    }

    /// The row of the input that a row of the output copies.
    fn source_row(&self, input: &Shape, output: &Shape, row_axis: usize, mut row: usize) -> Option<usize> {
        let (mut source, mut stride) = (0, 1);
        for axis in (0..row_axis).rev() {
            source += stride * self.source(axis, row % output[axis], input[axis])?;
            (row, stride) = (row / output[axis], stride * input[axis]);
        }
        Some(source)
    }

    fn pad<T: Number>(&self, input: Tensor, output: &mut TensorMut) {
        let (axis, shape, constant) = (self.row_axis(), output.shape, self.constant_value.get::<T>());
        let (data, len, before) = (input.data::<T>(), input.shape[axis], self.before(axis));
        let run = shape.size_of(axis + 1..);
        let row_len = shape[axis] * run;
        parallel::for_each_row(output.data(), row_len, row_len + 16, |at, row| {
            let Some(source) = self.source_row(input.shape, shape, axis, at) else { return row.fill(constant) };
            let source = &data[source * len * run..][..len * run];
            row[before * run..][..len * run].copy_from_slice(source);
            for column in (0..before).chain(before + len..shape[axis]) {
                let border = &mut row[column * run..][..run];
                match self.source(axis, column, len) {
                    Some(column) => border.copy_from_slice(&source[column * run..][..run]),
                    None => border.fill(constant),
                }
            }
        });
    }

    /// Adds each element of `padded` to the one that it copies. The leading axes without a border are independent.
    fn fold<T: Number>(&self, padded: Tensor, sums: &mut TensorMut) {
        let (shape, axis) = (sums.shape, self.row_axis());
        let first = (0..axis).find(|&axis| shape[axis] != padded.shape[axis]).unwrap_or(axis);
        let (size, padded_size) = (shape.size_of(first..), padded.shape.size_of(first..));
        let (len, before, run) = (shape[axis], self.before(axis), shape.size_of(axis + 1..));
        let add = |sums: &mut [T], values: &[T]| {
            sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = wrapping_add(*sum, value));
        };
        parallel::for_each_row(sums.data::<T>(), size, padded_size, |block, sums| {
            sums.fill(T::ZERO);
            let rows = padded.data::<T>()[block * padded_size..][..padded_size].chunks(padded.shape[axis] * run);
            for (at, row) in rows.enumerate() {
                let Some(source) = self.source_row(shape, padded.shape, axis, at) else { continue };
                let sums = &mut sums[source * len * run..][..len * run];
                add(sums, &row[before * run..]);
                for column in (0..before).chain(before + len..padded.shape[axis]) {
                    if let Some(source) = self.source(axis, column, len) {
                        add(&mut sums[source * run..][..run], &row[column * run..]);
                    }
                }
            }
        });
    }

    /// As [`source`](Self::source), for all `padded` positions of an axis, where the border is not constant.
    fn sources_on_gpu(&self, gpu: &Session, axis: usize, len: usize, padded: usize) -> Result<View> {
        let last = len as f64 - 1.0;
        gpu.compute([padded], DType::I64, [&View::positions([padded])], |[position]| {
            let at = position - self.before(axis) as f64;
            if self.mode == Mode::Edge { at.clamp(0.0, last) } else { last - (last - at.abs()).abs() }
        })
    }

    /// Takes `from` to the shape of `to`, one axis at a time. `step` gets the axis, and the arrays before and after it
    /// as blocks of rows.
    fn axis_by_axis(
        gpu: &Session,
        from: &View,
        to: &View,
        step: impl Fn(usize, &View, &View) -> Result<()>,
    ) -> Result<()> {
        let mut current = from.clone();
        for axis in (0..to.shape.len()).filter(|&axis| from.shape[axis] != to.shape[axis]) {
            let shape = current.shape.with(axis, to.shape[axis]);
            let next = if shape == to.shape { to.clone() } else { gpu.temporary(shape, to.dtype)? };
            let as_rows = |view: &View| view.reshaped(<[usize; 3]>::from(view.shape.around(axis)));
            step(axis, &as_rows(&current), &as_rows(&next))?;
            current = next;
        }
        gpu.copy(&current, to)
    }
}

impl Signature for Pad {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let widths = self.pad_width.sizes("pad_width", 0)?;
        derive(shapes, |input| {
            let fits = widths.len() == 2 * input.len() && !input.is_empty();
            ensure!(fits, "pad_width {} must have two values for each axis of shape {input}", self.pad_width);
            let padded = |(&len, pair): (&usize, &[usize])| {
                let (mode, width) = (self.mode, pair[0].max(pair[1]));
                let is_enough = mode == Mode::Constant || len > if mode == Mode::Edge { 0 } else { width };
                ensure!(is_enough || width == 0, "an axis of length {len} is too short for a {mode} border of {width}");
                Ok(len.saturating_add(pair[0]).saturating_add(pair[1]))
            };
            input.iter().zip(widths.chunks(2)).map(padded).collect()
        })
    }
}

impl Operator for Pad {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.mode != Mode::Constant {
            return g.by_adjoint(self);
        }
        let (dy, shape) = (g.grad(0), g.input_spec(0).shape);
        let inside = |window: Window, axis| window.slice(axis, self.before(axis), shape[axis], 1);
        let window = (0..shape.len()).fold(Window::whole(&g.shape(dy)), inside);
        g.set(0, |g| Ok(g.gather(dy, window)))
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let pairs = to_last(inputs[0].shape.len()).into_iter().flat_map(|axis| &self.pad_width[2 * axis..][..2]);
        let twin = Self { pad_width: Dims(pairs.copied().collect()), ..*self };
        Some(NhwcTwin { op: Op::internal("Pad", twin), images: 1 })
    }
}

impl Kernel for Pad {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_number!(inputs[0].dtype, T => self.pad::<T>(inputs[0], &mut outputs[0]));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let shape = &inputs[0].shape;
        let output = &outputs[0];
        if self.mode != Mode::Constant {
            return Self::axis_by_axis(gpu, &inputs[0], output, |axis, bare, padded| {
                gpu.take_rows(bare, &self.sources_on_gpu(gpu, axis, bare.shape[1], padded.shape[1])?, padded)
            });
        }
        gpu.set(output, [], |[]| self.constant_value.into())?;
        let inside =
            (0..shape.len()).fold(output.clone(), |view, axis| view.slice(axis, self.before(axis), shape[axis]));
        gpu.copy(&inputs[0], &inside)
    }
}

impl BackwardKernel for Pad {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        if let Some(sums) = &mut gradients[0] {
            with_number!(sums.dtype, T => self.fold::<T>(saved.grads[0], sums));
        }
        Ok(())
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let Some(sums) = &gradients[0] else { return Ok(()) };
        Self::axis_by_axis(gpu, &saved.grads[0], sums, |axis, padded, bare| {
            gpu.sum_rows(padded, &self.sources_on_gpu(gpu, axis, bare.shape[1], padded.shape[1])?, bare)
        })
    }
}
