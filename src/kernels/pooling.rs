//! Pooling over channels-last images.

use mxide_tensor::Float;

use crate::sliding::Sliding;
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
        let Self { pool, channels, sliding } = *self;
        let row_len = sliding.axes[2].output * channels;
        parallel::for_each_row(output, row_len, row_len * sliding.tap_count() / 2, |row, output| {
            let sources = sliding.source_rows(row);
            vectorized!(T, |maths| for (x, output) in output.chunks_exact_mut(channels).enumerate() {
                // A window that lies wholly in the padding gives the least finite number.
                let is_empty = sources.is_empty() || sliding.axes[2].taps(x).is_empty();
                output.fill(if pool != Pool::Max {
                    T::ZERO
                } else if is_empty {
                    T::min_value()
                } else {
                    T::LOWEST
                });
                let weight = self.weight(row, x);
                sliding.for_each_source(
                    &sources,
                    x,
                    #[inline(always)]
                    |_, pixel| {
                        let pairs = output.iter_mut().zip(&input[pixel * channels..]);
                        if pool == Pool::Max {
                            pairs.for_each(|(peak, &x)| *peak = maths.max(x, *peak));
                        } else {
                            pairs.for_each(|(sum, &x)| *sum = maths.mul_add(x, weight, *sum));
                        }
                    },
                );
            });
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
