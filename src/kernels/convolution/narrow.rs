//! Convolution with few channels and filters that are three wide.
//!
//! A product's tile is then too narrow, or its runs too short, to keep the processor busy. Here the registers hold one
//! vector of channels for many neighbouring pixels, and each input is loaded once for the three taps that read it.

use mxide_tensor::{DType, Float};

use super::Convolution;
use crate::gemm::{Activation, Epilogue, Panels, leaky, packed_len};
use crate::parallel;
use crate::sliding::Slide;
use crate::vector::{Vector, VectorKernel, dispatch_f32};

/// The pixels in registers, for a processor with 32 of those and for one with 16.
const MANY_PIXELS: usize = 16;
const FEW_PIXELS: usize = 12;

impl Convolution {
    pub(super) fn is_narrow<T: Float>(&self) -> bool {
        let Slide { kernel, dilate, stride, output, .. } = self.sliding.axes[2];
        let has_few_channels = self.outputs <= Panels::of::<T>().width / 2 || self.inputs <= 4;
        let fits = self.groups == 1 && kernel == 3 && dilate == 1 && stride <= 2 && output >= MANY_PIXELS;
        T::DTYPE == DType::F32 && fits && has_few_channels
    }

    pub(super) fn forward_narrow<T: Float>(&self, input: &[T], packed: &[T], output: &mut [T], epilogue: &Epilogue<T>) {
        let sliding = &self.sliding;
        let row_len = sliding.axes[2].output * self.outputs;
        // The rows trust these checks.
        assert!(self.is_narrow::<T>() && !epilogue.accumulate);
        assert!(input.len() >= sliding.batch * sliding.product(|axis| axis.input) * self.inputs);
        assert!(packed.len() >= packed_len::<T>(self.filter_len(), self.outputs));
        assert!(epilogue.bias.is_none_or(|bias| bias.len() >= self.outputs));
        let (in_registers, afterwards) = match epilogue.activation {
            early @ (Activation::Clamp(..) | Activation::Slopes(_)) if epilogue.residual.is_none() => {
                (early, Activation::None)
            }
            late => (Activation::None, late),
        };
        parallel::for_each_row(output, row_len, row_len * self.filter_len() / 16, |row, output| {
            let sources = &sliding.source_rows(row);
            dispatch_f32!(Row<'_> -> (), Row { convolution: self, input, packed, bias: epilogue.bias, activation: in_registers, sources, output });
            Epilogue { residual: epilogue.residual, ..Epilogue::default() }.finish(output, 0, row * row_len);
            afterwards.apply(output, self.outputs, 0);
        });
    }
}

/// One row of the output.
struct Row<'a, T> {
    convolution: &'a Convolution,
    input: &'a [T],
    packed: &'a [T],
    bias: Option<&'a [T]>,
    /// No more than a clamp or slopes.
    activation: Activation<'a, T>,
    /// The first tap and the first pixel of each input row that it reads.
    sources: &'a [(usize, usize)],
    output: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Row<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        match (const { V::PER_ROW > 2 }, self.convolution.sliding.axes[2].stride) {
            (true, 1) => self.in_blocks::<V, MANY_PIXELS, 1>(),
            (true, _) => self.in_blocks::<V, MANY_PIXELS, 2>(),
            (false, 1) => self.in_blocks::<V, FEW_PIXELS, 1>(),
            (false, _) => self.in_blocks::<V, FEW_PIXELS, 2>(),
        }
    }
}

impl<T: Float> Row<'_, T> {
    #[inline(always)]
    fn in_blocks<V: Vector<T>, const PIXELS: usize, const STRIDE: usize>(&mut self) {
        let width = self.convolution.sliding.axes[2];
        for x in (0..width.output).step_by(PIXELS) {
            // The last block overlaps the one before it, so that it is whole too.
            let x = x.min(width.output - PIXELS);
            let is_inside = x * STRIDE >= width.pad && (x + PIXELS - 1) * STRIDE + 3 <= width.input + width.pad;
            for channel in (0..self.convolution.outputs).step_by(V::LANES) {
                if is_inside {
                    self.block::<V, PIXELS, STRIDE, true>(x, channel);
                } else {
                    self.block::<V, PIXELS, STRIDE, false>(x, channel);
                }
            }
        }
    }

    /// One vector of channels, from `channel` on, for the pixels from `x` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn block<V: Vector<T>, const PIXELS: usize, const STRIDE: usize, const IS_INSIDE: bool>(
        &mut self,
        x: usize,
        channel: usize,
    ) {
        let &Convolution { inputs, outputs, .. } = self.convolution;
        let width = self.convolution.sliding.axes[2];
        let lanes = V::LANES.min(outputs - channel);
        let panel = channel - channel % (V::LANES * V::PER_ROW);
        let panel_width = (V::LANES * V::PER_ROW).min(outputs - panel).next_multiple_of(V::LANES);
        let filters = self.packed.as_ptr().wrapping_add(panel * self.convolution.filter_len() + channel - panel);
        let first_column = (x * STRIDE).wrapping_sub(width.pad);
        // SAFETY: `forward_narrow` checked the lengths, `sources` are rows of the input, and a column is read only if
        // it is inside its row. The pixels of the block are all in `output`.
        unsafe {
            let mut sums = match self.bias {
                Some(bias) => [V::load_first(bias.as_ptr().add(channel), lanes); PIXELS],
                None => [V::splat(T::ZERO); PIXELS],
            };
            for &(first_tap, first_pixel) in self.sources {
                let start =
                    self.input.as_ptr().wrapping_add(first_pixel.wrapping_add(first_column).wrapping_mul(inputs));
                for from in 0..inputs {
                    let weights = filters.add((first_tap * inputs + from) * panel_width);
                    let tap_stride = inputs * panel_width;
                    let weights =
                        [V::load(weights), V::load(weights.add(tap_stride)), V::load(weights.add(2 * tap_stride))];
                    let mut columns = Columns::<T, IS_INSIDE> {
                        next: start.wrapping_add(from),
                        step: inputs,
                        column: first_column,
                        len: width.input,
                    };
                    if STRIDE == 1 {
                        let mut left: V = columns.take();
                        let mut middle: V = columns.take();
                        for pixel in 0..PIXELS {
                            let right: V = columns.take();
                            sums[pixel] = add_taps([left, middle, right], weights, sums[pixel]);
                            (left, middle) = (middle, right);
                        }
                    } else {
                        let mut left: V = columns.take();
                        for pixel in 0..PIXELS {
                            let middle: V = columns.take();
                            let right: V = columns.take();
                            sums[pixel] = add_taps([left, middle, right], weights, sums[pixel]);
                            left = right;
                        }
                    }
                }
            }
            match self.activation {
                Activation::Clamp(low, high) => {
                    for pixel in 0..PIXELS {
                        sums[pixel] = sums[pixel].clamp(V::splat(low), V::splat(high));
                    }
                }
                Activation::Slopes(slopes) => {
                    let slopes = V::load_first(slopes[channel..][..lanes].as_ptr(), lanes);
                    for pixel in 0..PIXELS {
                        sums[pixel] = leaky(sums[pixel], slopes);
                    }
                }
                _ => {}
            }
            for pixel in 0..PIXELS {
                sums[pixel].store_first(self.output.as_mut_ptr().add((x + pixel) * outputs + channel), lanes);
            }
        }
    }
}

#[inline(always)]
fn add_taps<T, V: Vector<T>>(inputs: [V; 3], weights: [V; 3], sum: V) -> V {
    inputs[2].mul_add(weights[2], inputs[1].mul_add(weights[1], inputs[0].mul_add(weights[0], sum)))
}

/// One channel of the pixels along a padded row.
struct Columns<T, const IS_INSIDE: bool> {
    next: *const T,
    step: usize,
    /// Wraps around in the padding on the left.
    column: usize,
    len: usize,
}

impl<T: Float, const IS_INSIDE: bool> Columns<T, IS_INSIDE> {
    /// # Safety
    /// The row has `len` pixels, and with `IS_INSIDE` this column is one of them.
    #[inline(always)]
    unsafe fn take<V: Vector<T>>(&mut self) -> V {
        // SAFETY: the column is inside the row, by this test or by the caller's word.
        let value = if IS_INSIDE || self.column < self.len { unsafe { *self.next } } else { T::ZERO };
        self.next = self.next.wrapping_add(self.step);
        self.column = self.column.wrapping_add(1);
        V::splat(value)
    }
}
