//! Pooling over NHWC images.

use mxide_tensor::{Float, Result, Scratch};
use smallvec::smallvec;

use crate::sliding::Sliding;
use crate::vector::{Vector, VectorKernel, dispatch_once, max_lanes};
use crate::{Maths, parallel, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// NaN if any element is.
    Max,
    Sum,
    /// The sum, divided by the size of the window with or without its padding.
    Mean {
        counts_padding: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    pub pool: Pool,
    pub channels: usize,
    pub sliding: Sliding,
}

impl Pooling {
    /// What each element of an output pixel's window is multiplied by.
    fn weight<T: Float>(&self, row: usize, x: usize) -> T {
        let Pool::Mean { counts_padding } = self.pool else { return T::ONE };
        let [_, z, y] = self.sliding.locate(row);
        let sizes = self.sliding.axes.iter().zip([z, y, x]).map(|(axis, at)| match counts_padding {
            true => axis.kernel.min((axis.input + 2 * axis.pad).saturating_sub(at * axis.stride)),
            false => axis.taps(at).len(),
        });
        T::of_f64(1.0 / sizes.product::<usize>().max(1) as f64)
    }

    /// Whether it is quicker to combine a window's rows first, once for all the windows that share a column.
    fn is_separable(&self) -> bool {
        let [depth, height, width] = self.sliding.axes;
        let rows = depth.kernel.saturating_mul(height.kernel);
        let separate_visits = rows.saturating_mul(width.input).saturating_add(width.kernel * width.output);
        separate_visits.saturating_mul(5) / 4 < self.sliding.tap_count().saturating_mul(width.output)
    }

    pub fn forward<T: Float>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let sliding = &self.sliding;
        let row_len = sliding.axes[2].output * self.channels;
        // The rows trust these checks.
        assert!(input.len() >= sliding.input_len(self.channels));
        assert_eq!(output.len(), sliding.output_len(self.channels));
        parallel::try_for_rows(output, row_len, row_len * sliding.tap_count() / 2, |first, output| {
            let combined_row = self.is_separable().then(|| Scratch::new(sliding.axes[2].input * self.channels));
            let combined_row = combined_row.transpose()?;
            dispatch_once!([f32, f64] Rows<'_> -> (), Rows { pooling: self, input, first, output, combined_row });
            Ok(())
        })
    }

    /// Only a maximum needs `input` and `output`. Its gradient goes to the first element that reaches it.
    pub fn backward<T: Float>(&self, input: &[T], output: &[T], output_gradient: &[T], input_gradient: &mut [T]) {
        let Self { pool, channels, sliding } = *self;
        let (image_len, width) = (sliding.product(|axis| axis.input) * channels, sliding.axes[2].output);
        let rows = sliding.output_rows() / sliding.batch.max(1);
        parallel::for_each_row(input_gradient, image_len, 4 * image_len, |image, gradient| {
            gradient.fill(T::ZERO);
            let mut unclaimed = vec![T::ZERO; channels];
            vectorized!(T, |_| for row in image * rows..(image + 1) * rows {
                let sources = sliding.source_rows(row);
                for x in 0..width {
                    let (at, weight) = ((row * width + x) * channels, self.weight(row, x));
                    unclaimed.iter_mut().zip(&output_gradient[at..]).for_each(|(share, &dy)| *share = dy * weight);
                    sliding.for_each_source(
                        &sources,
                        x,
                        #[inline(always)]
                        |_, pixel| {
                            let targets =
                                gradient[pixel * channels - image * image_len..].iter_mut().zip(&mut unclaimed);
                            if pool != Pool::Max {
                                return targets.for_each(|(target, share)| *target += *share);
                            }
                            for ((target, share), (&x, &peak)) in
                                targets.zip(input[pixel * channels..].iter().zip(&output[at..]))
                            {
                                *target += if x == peak { *share } else { T::ZERO };
                                *share = if x == peak { T::ZERO } else { *share };
                            }
                        },
                    );
                }
            });
        });
    }
}

/// Some rows of the output. A vector of channels stays in a register through its whole window.
struct Rows<'a, T> {
    pooling: &'a Pooling,
    input: &'a [T],
    first: usize,
    output: &'a mut [T],
    /// Room for one row of the input, if the pooling is separable.
    combined_row: Option<Scratch<T>>,
}

/// The neighbouring pixels that are pooled together, where no window reaches into the padding at the sides.
const PIXELS: usize = 4;

impl<T: Float> VectorKernel<T> for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        let Pooling { pool, channels, sliding } = *self.pooling;
        let width = sliding.axes[2];
        for (row, output) in (self.first..).zip(self.output.chunks_exact_mut(width.output * channels)) {
            let (mut input, mut sources) = (self.input, sliding.source_rows(row));
            if let Some(combined) = self.combined_row.as_deref_mut().filter(|_| sources.len() > 1) {
                let len = combined.len();
                let rows = sources.iter().map(|&(_, first_pixel)| &input[first_pixel * channels..][..len]);
                combine_rows(V::MATHS, pool, rows, combined);
                (input, sources) = (combined, smallvec![(0, 0)]);
            }
            let mut inner_weight = None;
            let mut x = 0;
            while x < width.output {
                let taps = width.taps(x);
                let are_whole =
                    taps.len() == width.kernel && x + PIXELS <= width.output && width.taps(x + PIXELS - 1) == taps;
                let count = if are_whole { PIXELS } else { 1 };
                let output = &mut output[x * channels..][..count * channels];
                if sources.is_empty() || taps.is_empty() {
                    // A window that lies wholly in the padding gives the least finite number.
                    output.fill(if pool == Pool::Max { T::min_value() } else { T::ZERO });
                    x += count;
                    continue;
                }
                let weight_here = || self.pooling.weight(row, x);
                let windows = Windows {
                    first: input.as_ptr().wrapping_add(width.source(x, taps.start) * channels),
                    sources: &sources,
                    channels,
                    taps: taps.len(),
                    tap_step: width.dilate * channels,
                    pixel_step: width.stride * channels,
                    weight: if are_whole { *inner_weight.get_or_insert_with(weight_here) } else { weight_here() },
                };
                // SAFETY: these taps are inside the images, whose length `forward` checked.
                unsafe {
                    match (pool == Pool::Max, are_whole) {
                        (true, true) => windows.pool::<V, PIXELS, true>(output),
                        (true, false) => windows.pool::<V, 1, true>(output),
                        (false, true) => windows.pool::<V, PIXELS, false>(output),
                        (false, false) => windows.pool::<V, 1, false>(output),
                    }
                }
                x += count;
            }
        }
    }
}

/// The maxima or the sums down some rows, of which there are at least two.
#[inline(always)]
fn combine_rows<'a, T: Float>(maths: Maths, pool: Pool, mut rows: impl Iterator<Item = &'a [T]>, combined: &mut [T]) {
    let combine = |a: T, b: T| if pool == Pool::Max { maths.max(a, b) } else { a + b };
    let (Some(first), Some(second)) = (rows.next(), rows.next()) else { return };
    for (combined, (&a, &b)) in combined.iter_mut().zip(first.iter().zip(second)) {
        *combined = combine(a, b);
    }
    for row in rows {
        for (combined, &value) in combined.iter_mut().zip(row) {
            *combined = combine(*combined, value);
        }
    }
}

/// The windows of some neighbouring pixels, which have the same taps.
struct Windows<'a, T> {
    /// The first tap of the first window, in a row that starts the images.
    first: *const T,
    /// As [`Sliding::source_rows`] gives them.
    sources: &'a [(usize, usize)],
    channels: usize,
    taps: usize,
    tap_step: usize,
    pixel_step: usize,
    weight: T,
}

impl<T: Float> Windows<'_, T> {
    /// # Safety
    /// All taps of `COUNT` windows are readable, and `output` has that many pixels.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    unsafe fn pool<V: Vector<T>, const COUNT: usize, const IS_MAX: bool>(&self, output: &mut [T]) {
        let weight = V::splat(self.weight);
        for channel in (0..self.channels).step_by(V::LANES) {
            let lanes = V::LANES.min(self.channels - channel);
            let mut results = [V::splat(if IS_MAX { T::LOWEST } else { T::ZERO }); COUNT];
            // SAFETY: these lanes are channels of those taps and pixels.
            unsafe {
                for &(_, first_pixel) in self.sources {
                    for tap in 0..self.taps {
                        let source = self.first.add(first_pixel * self.channels + tap * self.tap_step + channel);
                        for pixel in 0..COUNT {
                            let value = V::load_first(source.add(pixel * self.pixel_step), lanes);
                            results[pixel] = match IS_MAX {
                                true => max_lanes(value, results[pixel]),
                                false => value.mul_add(weight, results[pixel]),
                            };
                        }
                    }
                }
                for pixel in 0..COUNT {
                    results[pixel].store_first(output.as_mut_ptr().add(pixel * self.channels + channel), lanes);
                }
            }
        }
    }
}
