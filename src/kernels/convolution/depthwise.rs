//! Convolution with one filter for each channel. Vectors run across the channels.

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::Convolution;
use crate::gemm::{Activation, Epilogue};
use crate::reduce::{Reduction, reduce_middle};
use crate::sliding::Slide;
use crate::strided::{Window, gather};
use crate::vector::{Vector, VectorKernel, dispatch};
use crate::{parallel, vectorized};

/// Transposes `(channel, tap)` weights.
pub fn taps_first<T: Float>(convolution: &Convolution, weights: &[T], packed: &mut [T]) {
    let shape = [convolution.outputs, convolution.filter_len()].into();
    gather(weights, &Window::whole(&shape).permute(&[1, 0]), &mut packed[..weights.len()]);
}

pub fn forward<T: Float>(
    convolution: &Convolution,
    input: &[T],
    packed: &[T],
    output: &mut [T],
    epilogue: &Epilogue<T>,
) {
    let (sliding, channels) = (&convolution.sliding, convolution.outputs);
    let row_len = sliding.axes[2].output * channels;
    // The rows trust these checks.
    assert!(input.len() >= sliding.batch * sliding.product(|axis| axis.input) * channels && !epilogue.accumulate);
    assert!(output.len() == sliding.output_rows() * row_len && packed.len() >= sliding.tap_count() * channels);
    assert!(epilogue.bias.is_none_or(|bias| bias.len() >= channels));
    let (clamp, activation) = match (epilogue.activation, epilogue.residual) {
        (Activation::Clamp(low, high), None) => ((low, high), Activation::None),
        (activation, _) => ((T::LOWEST, T::HIGHEST), activation),
    };
    parallel::for_each_row(output, row_len, row_len * sliding.tap_count() / 2, |row, output| {
        let (sources, width) = (&sliding.source_rows(row), &sliding.axes[2]);
        dispatch(Row { input, packed, bias: epilogue.bias, clamp, sources, width, channels, output });
        Epilogue { residual: epilogue.residual, ..Epilogue::default() }.finish(output, 0, row * row_len);
        activation.apply(output, channels, 0);
    });
}

struct Row<'a, T> {
    input: &'a [T],
    packed: &'a [T],
    bias: Option<&'a [T]>,
    clamp: (T, T),
    sources: &'a [(usize, usize)],
    width: &'a Slide,
    channels: usize,
    output: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Row<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        if let Slide { kernel: 3, dilate: 1, stride: 1 | 2, .. } = self.width {
            match self.sources.len() {
                2 => return self.three_wide::<V, 2>(),
                3 => return self.three_wide::<V, 3>(),
                _ => {}
            }
        }
        let mut x = 0;
        while x < self.width.output {
            // Neighbours with the same taps share each load of a weight.
            let taps = self.width.taps(x);
            let is_alike = |count: usize| x + count <= self.width.output && self.width.taps(x + count - 1) == taps;
            x += if is_alike(8) {
                self.pixels::<V, 8>(x, taps)
            } else if is_alike(4) {
                self.pixels::<V, 4>(x, taps)
            } else {
                self.pixels::<V, 1>(x, taps)
            };
        }
    }
}

impl<T: Float> Row<'_, T> {
    #[inline(always)]
    fn three_wide<V: Vector<T>, const ROWS: usize>(&mut self) {
        let whole = self.channels - self.channels % V::LANES;
        for channel in (0..whole).step_by(V::LANES) {
            self.walk::<V, ROWS>(channel, V::LANES);
        }
        if whole < self.channels {
            self.walk::<V, ROWS>(whole, self.channels - whole);
        }
    }

    /// Walks along the row with the weights in registers. Each input column is loaded once, for all its outputs.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn walk<V: Vector<T>, const ROWS: usize>(&mut self, channel: usize, lanes: usize) {
        let (&Slide { input: len, output: count, stride, pad, .. }, channels) = (self.width, self.channels);
        let (zero, low, high) = (V::splat(T::ZERO), V::splat(self.clamp.0), V::splat(self.clamp.1));
        let (mut weights, mut rows) = ([[zero; ROWS]; 3], [self.input.as_ptr(); ROWS]);
        // SAFETY: `forward` checked the lengths, and columns outside the input are not read.
        unsafe {
            for (row, &(first_tap, first_pixel)) in self.sources[..ROWS].iter().enumerate() {
                rows[row] = rows[row].add(first_pixel * channels + channel);
                for tap in 0..3 {
                    let weight = self.packed.as_ptr().add((first_tap + tap) * channels + channel);
                    weights[tap][row] = V::load_first(weight, lanes);
                }
            }
            let bias = match self.bias {
                Some(bias) => V::load_first(bias.as_ptr().add(channel), lanes),
                None => zero,
            };
            let columns = Columns { rows, channels, lanes, len, pad };
            let target = self.output.as_mut_ptr().add(channel);
            // The sums of the next two outputs so far.
            let mut next = dot(columns.get(0), weights[0], bias);
            if stride == 1 {
                let mut later = dot(columns.get(1), weights[0], bias);
                next = dot(columns.get(1), weights[1], next);
                for x in 0..count {
                    let column = columns.get(x + 2);
                    dot(column, weights[2], next).clamp(low, high).store_first(target.add(x * channels), lanes);
                    (next, later) = (dot(column, weights[1], later), dot(column, weights[0], bias));
                }
            } else {
                for x in 0..count {
                    let (sum, column) = (dot(columns.get(2 * x + 1), weights[1], next), columns.get(2 * x + 2));
                    dot(column, weights[2], sum).clamp(low, high).store_first(target.add(x * channels), lanes);
                    next = dot(column, weights[0], bias);
                }
            }
        }
    }

    #[inline(always)]
    fn pixels<V: Vector<T>, const COUNT: usize>(&mut self, x: usize, taps: Range<usize>) -> usize {
        let whole = self.channels - self.channels % V::LANES;
        for channel in (0..whole).step_by(V::LANES) {
            self.vector::<V, COUNT>(x, taps.clone(), channel, V::LANES);
        }
        if whole < self.channels {
            self.vector::<V, COUNT>(x, taps, whole, self.channels - whole);
        }
        COUNT
    }

    #[inline(always)]
    fn vector<V: Vector<T>, const COUNT: usize>(&mut self, x: usize, taps: Range<usize>, channel: usize, lanes: usize) {
        let (channels, pixel_step) = (self.channels, self.width.stride * self.channels);
        // SAFETY: `forward` checked the lengths, and every one of these pixels has these taps inside the input.
        unsafe {
            let bias = match self.bias {
                Some(bias) => V::load_first(bias.as_ptr().add(channel), lanes),
                None => V::splat(T::ZERO),
            };
            let mut sums = [bias; COUNT];
            for &(first_tap, first_pixel) in self.sources {
                for tap in taps.clone() {
                    let weight = V::load_first(self.packed.as_ptr().add((first_tap + tap) * channels + channel), lanes);
                    let source =
                        self.input.as_ptr().add((first_pixel + self.width.source(x, tap)) * channels + channel);
                    for (pixel, sum) in sums.iter_mut().enumerate() {
                        *sum = V::load_first(source.add(pixel * pixel_step), lanes).mul_add(weight, *sum);
                    }
                }
            }
            for (pixel, sum) in sums.into_iter().enumerate() {
                let target = self.output.as_mut_ptr().add((x + pixel) * channels + channel);
                sum.clamp(V::splat(self.clamp.0), V::splat(self.clamp.1)).store_first(target, lanes);
            }
        }
    }
}

/// One vector of channels in some padded rows of the input.
struct Columns<T, const ROWS: usize> {
    rows: [*const T; ROWS],
    channels: usize,
    lanes: usize,
    len: usize,
    pad: usize,
}

impl<T: Float, const ROWS: usize> Columns<T, ROWS> {
    /// # Safety
    /// Each row has `len` pixels.
    #[inline(always)]
    unsafe fn get<V: Vector<T>>(&self, padded: usize) -> [V; ROWS] {
        let (at, mut column) = (padded.wrapping_sub(self.pad), [V::splat(T::ZERO); ROWS]);
        if at < self.len {
            for (value, row) in column.iter_mut().zip(self.rows) {
                // SAFETY: the caller's.
                *value = unsafe { V::load_first(row.add(at * self.channels), self.lanes) };
            }
        }
        column
    }
}

#[inline(always)]
fn dot<T, V: Vector<T>, const ROWS: usize>(column: [V; ROWS], weights: [V; ROWS], mut sum: V) -> V {
    for (value, weight) in column.into_iter().zip(weights) {
        sum = value.mul_add(weight, sum);
    }
    sum
}

/// For one image, calls `visit(tap, input pixel, output pixel)` with the offset of each pixel's first channel.
#[inline(always)]
fn for_each_pair(convolution: &Convolution, image: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let (sliding, channels) = (&convolution.sliding, convolution.outputs);
    let (rows, width) = (sliding.output_rows() / sliding.batch, sliding.axes[2].output);
    for row in image * rows..(image + 1) * rows {
        let sources = sliding.source_rows(row);
        for x in 0..width {
            let output = (row * width + x) * channels;
            sliding.for_each_source(
                &sources,
                x,
                #[inline(always)]
                |tap, pixel| visit(tap * channels, pixel * channels, output),
            );
        }
    }
}

#[inline(always)]
fn add_products<T: Float>(sums: &mut [T], a: &[T], b: &[T]) {
    sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (&a, &b))| *sum += a * b);
}

pub fn backward_input<T: Float>(convolution: &Convolution, dy: &[T], weights: &[T], dx: &mut [T]) -> Result<()> {
    let (channels, mut packed) = (convolution.outputs, Scratch::new(weights.len())?);
    taps_first(convolution, weights, &mut packed);
    let image_len = convolution.sliding.product(|axis| axis.input) * channels;
    parallel::for_each_row(dx, image_len, image_len * convolution.filter_len(), |image, dx| {
        dx.fill(T::ZERO);
        vectorized!(T, |_| for_each_pair(
            convolution,
            image,
            #[inline(always)]
            |tap, input, output| {
                add_products(&mut dx[input - image * image_len..][..channels], &packed[tap..], &dy[output..]);
            }
        ));
    });
    Ok(())
}

pub fn backward_weights<T: Float>(convolution: &Convolution, x: &[T], dy: &[T], dw: &mut [T]) -> Result<()> {
    let (batch, channels, taps) = (convolution.sliding.batch, convolution.outputs, convolution.filter_len());
    let (mut by_image, mut total) = (Scratch::zeroed(batch * dw.len())?, Scratch::new(dw.len())?);
    parallel::for_each_row(&mut by_image, dw.len(), dy.len() / batch * taps, |image, sums| {
        vectorized!(T, |_| for_each_pair(
            convolution,
            image,
            #[inline(always)]
            |tap, input, output| {
                add_products(&mut sums[tap..][..channels], &x[input..], &dy[output..]);
            }
        ));
    });
    reduce_middle(Reduction::Sum, &by_image, batch, dw.len(), &mut total)?;
    gather(&total, &Window::whole(&[taps, channels].into()).permute(&[1, 0]), dw);
    Ok(())
}
