//! Fourier transforms of the last axis, between real numbers and interleaved complex ones. Neither is normalised.

use mxide_graph::prelude::*;
use rustfft::num_complex::Complex;
use rustfft::{FftDirection, FftPlanner};

/// A plan cannot fail for lack of memory. For a prime length, it holds several tables of up to four times that length.
const PLAN_BYTES_PER_POINT: usize = 16 * size_of::<Complex<f64>>();

params! {
    struct Settings {
        /// Without effect.
        #[ignored = "it bounds the working memory of MXNet's GPU kernel"]
        compute_size: i32 = 128,
    }
}

struct Fourier {
    is_inverse: bool,
}

impl Fourier {
    /// It works in f64, so that `rustfft` is compiled only once.
    fn transform<T: Float>(&self, input: &[T], output: &mut [T], len: usize) -> Result<()> {
        fallible::ensure_room(len.saturating_mul(PLAN_BYTES_PER_POINT))?;
        let direction = if self.is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let plan = FftPlanner::<f64>::new().plan_fft(len, direction);
        let (input_len, output_len) = if self.is_inverse { (2 * len, len) } else { (len, 2 * len) };
        parallel::try_for_rows(output, output_len, 8 * len, |first, rows| {
            let mut values = fallible::filled(Complex::default(), len)?;
            let mut scratch = fallible::filled(Complex::default(), plan.get_inplace_scratch_len())?;
            for (output, input) in rows.chunks_mut(output_len).zip(input[first * input_len..].chunks(input_len)) {
                for (value, parts) in values.iter_mut().zip(input.chunks(input_len / len)) {
                    *value = Complex::new(parts[0].as_f64(), parts.get(1).map_or(0.0, |part| part.as_f64()));
                }
                plan.process_with_scratch(&mut values, &mut scratch);
                for (parts, value) in output.chunks_mut(output_len / len).zip(&values) {
                    parts.iter_mut().zip([value.re, value.im]).for_each(|(part, value)| *part = T::of_f64(value));
                }
            }
            Ok(())
        })
    }
}

impl Signature for Fourier {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let last = data.axis(-1)?;
        if data[last] == UNKNOWN {
            return shapes.set_output(0, data);
        }
        ensure!(!self.is_inverse || data[last].is_multiple_of(2), "the last axis of shape {data} does not hold pairs");
        shapes.set_output(0, data.with(last, if self.is_inverse { data[last] / 2 } else { data[last] * 2 }))
    }
}

impl Operator for Fourier {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// Each is the other's transpose.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.add_one("_fourier", Self { is_inverse: !self.is_inverse }, &[dy], spec)))
    }
}

impl Kernel for Fourier {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let last = inputs[0].shape.len() - 1;
        let len = inputs[0].shape[last].min(outputs[0].shape[last]);
        with_float!(inputs[0].dtype, T => self.transform::<T>(inputs[0].data(), outputs[0].data(), len))
    }
}

pub fn operators() -> Vec<OpDef> {
    let build = |is_inverse| move |_: Settings| Fourier { is_inverse };
    let forward = "The Fourier transform of the last axis, with real and imaginary parts in turn.";
    let inverse = "The real part of the inverse of fft, times the result's length.";
    vec![
        OpDef::new("_contrib_fft", forward, &["data"], build(false)),
        OpDef::new("_contrib_ifft", inverse, &["data"], build(true)),
    ]
}
