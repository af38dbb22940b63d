//! Arrays of evenly spaced values, and identity matrices.

#![allow(non_snake_case, reason = "the parameters N and M of _eye")]

use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use crate::rules::derive;

/// Sets each element to a function of its position.
fn tabulate<T: Number>(output: &mut [T], value: impl Fn(usize) -> T + Sync) {
    parallel::for_rows(output, 1, 2, |first, run| (first..).zip(run).for_each(|(at, element)| *element = value(at)));
}

fn check_repeat(repeat: i32) -> Result<()> {
    ensure!(repeat > 0, "repeat must be positive, but is {repeat}");
    Ok(())
}

/// Counts from `start`. For integers, `start` and `step` are truncated first.
fn count_on(gpu: &Session, start: Scalar, step: Scalar, repeat: i32, output: &View) -> Result<()> {
    let [start, step] =
        [start, step].map(|value| if output.dtype.is_float() { value } else { Scalar::Integer(value.get()) });
    gpu.set(output, [&View::positions(&output.shape)], |[at]| (at / f64::from(repeat)).floor() * step + start)
}

fn count(start: Scalar, step: Scalar, repeat: i32, output: &mut TensorMut) {
    let steps = |at: usize| if repeat == 1 { at } else { at / repeat as usize };
    if output.dtype.is_float() {
        let (start, step) = (start.get::<f64>(), step.get::<f64>());
        with_float!(output.dtype, T => tabulate(output.data(), |at| T::of_f64(start + steps(at) as f64 * step)));
    } else {
        let (start, step) = (start.get::<i64>(), step.get::<i64>());
        tabulate(output.data(), |at| start.wrapping_add(step.wrapping_mul(steps(at) as i64)));
    }
}

operator! {
    /// Evenly spaced values from start up to, but without, stop.
    "_arange" () => pub struct Range {
        /// The first value; without a stop, the stop of a range from 0.
        start: Scalar,
        /// The bound, which is left out.
        stop: Option<Scalar> = None,
        /// The spacing.
        step: Scalar = Scalar::Integer(1),
        /// How often each value appears.
        repeat: i32 = 1,
        /// Without a stop, go on from start for as long as the inferred shape is.
        infer_range: bool = false,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: TypeIn<{ types::NUMBERS }> = TypeIn(DType::F32),
    }
}

impl Range {
    fn bounds(&self) -> (Scalar, Option<Scalar>) {
        match self.stop {
            None if !self.infer_range => (Scalar::Integer(0), Some(self.start)),
            stop => (self.start, stop),
        }
    }
}

impl Signature for Range {
    fn check(&self) -> Result<()> {
        ensure!(self.step.get::<f64>() != 0.0, "step must not be 0");
        check_repeat(self.repeat)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (start, Some(stop)) = self.bounds() else { return Ok(()) };
        let span = match (start, stop) {
            (Scalar::Integer(start), Scalar::Integer(stop)) => (i128::from(stop) - i128::from(start)) as f64,
            _ => stop.get::<f64>() - start.get::<f64>(),
        };
        let [start, stop, step] = [start, stop, self.step].map(Scalar::get::<f64>);
        let len = (span / step).ceil() * f64::from(self.repeat);
        ensure!(len < i64::MAX as f64, "the range from {start} to {stop} by {step} has no usable length");
        ensure!(len > 0.0 || shapes.numpy, "the range from {start} to {stop} by {step} is empty");
        shapes.set_output(0, [len as usize])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.dtype.0)
    }
}

impl Operator for Range {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Range {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        count(self.bounds().0, self.step, self.repeat, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        count_on(gpu, self.bounds().0, self.step, self.repeat, &outputs[0])
    }
}

operator! {
    /// Evenly spaced values in the shape of an array, or of one of its axes.
    "_contrib_arange_like" | "_npx_arange_like" ("data") => struct RangeLike {
        /// The first value.
        start: Scalar = Scalar::Integer(0),
        /// The spacing.
        step: Scalar = Scalar::Integer(1),
        /// How often each value appears.
        repeat: i32 = 1,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The axis whose length the result has. By default it has the whole shape.
        axis: Option<i32> = None,
    }
}

impl Signature for RangeLike {
    fn check(&self) -> Result<()> {
        check_repeat(self.repeat)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match self.axis {
            Some(axis) => derive(shapes, |input| Ok([input[input.axis(axis)?]].into())),
            None => shapes.all_same(),
        }
    }
}

impl Operator for RangeLike {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for RangeLike {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        count(self.start, self.step, self.repeat, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        count_on(gpu, self.start, self.step, self.repeat, &outputs[0])
    }
}

params! {
    struct Linspace {
        /// The first value.
        start: f64,
        /// The bound.
        stop: f64,
        /// The number of values.
        num: u64,
        /// Make stop the last value.
        endpoint: bool = true,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: TypeIn<{ types::NUMBERS }> = TypeIn(DType::F32),
    }
}

impl Signature for Linspace {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [self.num as usize])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.dtype.0)
    }
}

impl Operator for Linspace {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Linspace {
    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let gaps = (self.num as usize - usize::from(self.endpoint)).max(1);
        let step = (self.stop - self.start) / gaps as f64;
        let value = |at: usize| if at == gaps { self.stop } else { self.start + at as f64 * step };
        with_float!(outputs[0].dtype, T => tabulate(outputs[0].data(), |at| T::of_f64(value(at))));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        let gaps = (self.num as usize - usize::from(self.endpoint)).max(1) as f64;
        let (positions, step) = (View::positions(&outputs[0].shape), (self.stop - self.start) / gaps);
        gpu.set(&outputs[0], [&positions], |[at]| select(at.eq(gaps), self.stop, at * step + self.start))
    }
}

operator! {
    /// A matrix of zeros, with ones on a diagonal.
    "_eye" () => struct Eye {
        /// The number of rows.
        N: i64,
        /// The number of columns, or 0 for as many as rows.
        M: i64 = 0,
        /// How far above the main diagonal the ones lie.
        k: i64 = 0,
        /// The result's device, such as cpu(0). Only imperative calls use it.
        #[ignored = "the runtime reads it, to place the result"]
        ctx: String = String::new(),
        /// The result's type.
        dtype: TypeIn<{ types::NUMBERS & !types::of(&[DType::BF16]) }> = TypeIn(DType::F32),
    }
}

impl Signature for Eye {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, Dims(vec![self.N, if self.M > 0 { self.M } else { self.N }]).sizes("[N,M] =", 0)?)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.dtype.0)
    }
}

impl Operator for Eye {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Eye {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let one = OwnedTensor::converted(Tensor::of(&[1].into(), &[1f32]), outputs[0].dtype)?.buffer;
        let row_len = outputs[0].shape[1] * one.len();
        parallel::for_rows(outputs[0].bytes, row_len, row_len / 4 + 1, |first, rows| {
            rows.fill(0);
            for (at, row) in (first..).zip(rows.chunks_exact_mut(row_len)) {
                let column = at.checked_add_signed(self.k as isize);
                if let Some(element) = column.and_then(|column| row.chunks_exact_mut(one.len()).nth(column)) {
                    element.copy_from_slice(&one);
                }
            }
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, _: &[View], outputs: &[View]) -> Result<()> {
        let (rows, columns) = (View::positions([outputs[0].shape[0], 1]), View::positions([outputs[0].shape[1]]));
        gpu.set(&outputs[0], [&rows, &columns], |[row, column]| (column - row).eq(self.k as f64))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        Range::def(),
        RangeLike::def(),
        // MXNet lists the parameters of _arange for it.
        OpDef::from_attrs(
            "_linspace _npi_linspace",
            "num evenly spaced values from start to stop, which is left out if endpoint is false.",
            &[],
            Range::fields,
            |attrs| Ok(Box::new(Linspace::parse(attrs)?)),
        ),
        Eye::def(),
    ]
}
