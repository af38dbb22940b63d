//! Pooling over NHWC images.

use mxide_tensor::Float;

use crate::sliding::Sliding;
use crate::vector::{Vector, VectorKernel, dispatch_once};
use crate::{parallel, vectorized};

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

    pub fn forward<T: Float>(&self, input: &[T], output: &mut [T]) {
        let sliding = &self.sliding;
        let row_len = sliding.axes[2].output * self.channels;
        // The rows trust these checks.
        assert!(input.len() >= sliding.input_len(self.channels));
        assert_eq!(output.len(), sliding.output_len(self.channels));
        parallel::for_each_row(output, row_len, row_len * sliding.tap_count() / 2, |row, output| {
            dispatch_once!([f32, f64] Row<'_> -> (), Row { pooling: self, input, row, output });
        });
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

/// One row of the output. A vector of channels stays in a register through its whole window.
struct Row<'a, T> {
    pooling: &'a Pooling,
    input: &'a [T],
    row: usize,
    output: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Row<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let Pooling { pool, channels, sliding } = self.pooling;
        let width = &sliding.axes[2];
        let sources = sliding.source_rows(self.row);
        let zero = V::splat(T::ZERO);
        for (x, output) in self.output.chunks_exact_mut(*channels).enumerate() {
            let taps = width.taps(x);
            if sources.is_empty() || taps.is_empty() {
                // A window that lies wholly in the padding gives the least finite number.
                output.fill(if *pool == Pool::Max { T::min_value() } else { T::ZERO });
                continue;
            }
            let weight = V::splat(self.pooling.weight(self.row, x));
            for channel in (0..*channels).step_by(V::LANES) {
                let lanes = V::LANES.min(channels - channel);
                let mut peak = V::splat(T::LOWEST);
                // For a maximum this stays 0, unless it meets a NaN, which the peak could lose again.
                let mut sum = zero;
                for &(_, first_pixel) in &sources {
                    for tap in taps.clone() {
                        let at = (first_pixel + width.source(x, tap)) * channels + channel;
                        // SAFETY: these taps are inside the images, whose length `forward` checked.
                        let value = unsafe { V::load_first(self.input.as_ptr().add(at), lanes) };
                        if *pool == Pool::Max {
                            peak = value.clamp(peak, V::splat(T::HIGHEST));
                            sum = sum.add(value.clamp(zero, zero));
                        } else {
                            sum = value.mul_add(weight, sum);
                        }
                    }
                }
                let result = if *pool == Pool::Max { peak.add(sum) } else { sum };
                // SAFETY: these lanes are channels of this pixel.
                unsafe { result.store_first(output.as_mut_ptr().add(channel), lanes) };
            }
        }
    }
}
