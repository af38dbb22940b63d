//! Convolution in groups that are narrower than a vector, as ResNeXt has them.
//!
//! A product for each group would leave most lanes empty. Here a vector holds several groups. Channel `c` reaches the
//! outputs `c ^ 0`, `c ^ 1` and so on, so there is one depthwise sum for each of those distances, and the lanes change
//! places only once, when the sums are added up. No group's values meet another's.

use mxide_tensor::{DType, Float, Result};

use super::{Convolution, Frame};
use crate::gemm::{Epilogue, Panels};
use crate::parallel;
use crate::vector::{Vector, VectorKernel, dispatch_f32};

const MOST_LANES: usize = 16;

impl Convolution {
    pub(super) fn has_small_groups<T: Float>(&self) -> bool {
        let (size, outputs) = self.group_size();
        let lanes = Panels::of::<T>().lanes;
        let fills_vectors = matches!(size, 2 | 4 | 8) && size <= lanes && self.inputs.is_multiple_of(lanes);
        T::DTYPE == DType::F32 && self.groups > 1 && size == outputs && fills_vectors
    }

    /// As `[vector of channels][tap][distance][lane]`.
    pub(super) fn pack_small_groups<T: Float>(&self, weights: &[T], packed: &mut [T]) {
        let (size, taps, lanes) = (self.group_size().0, self.sliding.tap_count(), Panels::of::<T>().lanes);
        parallel::for_each_row(&mut packed[..weights.len()], lanes, lanes, |row, packed| {
            let (vector, tap, distance) = (row / size / taps, row / size % taps, row % size);
            for (input, packed) in (vector * lanes..).zip(packed) {
                *packed = weights[((input ^ distance) * size + input % size) * taps + tap];
            }
        });
    }

    pub(super) fn forward_small_groups<T: Float>(
        &self,
        input: &[T],
        packed: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let Self { sliding, inputs: channels, .. } = *self;
        let frame = Frame::for_taps(input, &sliding, channels)?;
        let taps = frame.grid(1, sliding.axes.map(|axis| (0, axis.kernel, axis.dilate)))?;
        let mut rows = sliding.axes.map(|axis| (0, axis.output, axis.stride));
        rows[2].1 = 1;
        let starts = frame.grid(sliding.batch, rows)?;
        let step = sliding.axes[2].stride * channels;
        let row_len = sliding.axes[2].output * channels;
        let reach = taps[taps.len() - 1] + (sliding.axes[2].output - 1) * step + channels;
        assert!(!epilogue.accumulate);
        parallel::for_each_row(output, row_len, row_len * self.filter_len() / 16, |row, output| {
            let input = &frame.data()[starts[row]..][..reach];
            let packed = &packed[..channels * self.filter_len()];
            let size = self.group_size().0;
            dispatch_f32!(Row<'_> -> (), Row { input, packed, bias: epilogue.bias, taps: &taps, step, channels, size, output });
            Epilogue { residual: epilogue.residual, ..Epilogue::default() }.finish(output, 0, row * row_len);
            epilogue.activation.apply(output, channels, 0);
        });
        Ok(())
    }
}

/// One row of the output.
struct Row<'a, T> {
    /// From the first pixel's first tap to the last pixel's last.
    input: &'a [T],
    packed: &'a [T],
    bias: Option<&'a [T]>,
    taps: &'a [usize],
    /// The distance between the inputs of neighbouring pixels.
    step: usize,
    channels: usize,
    /// The channels in a group.
    size: usize,
    output: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for Row<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        let has_many_registers = const { V::PER_ROW > 2 };
        match self.size {
            2 => self.in_blocks::<V, 2, 4>(),
            4 if has_many_registers => self.in_blocks::<V, 4, 4>(),
            4 => self.in_blocks::<V, 4, 2>(),
            _ if has_many_registers => self.in_blocks::<V, 8, 3>(),
            _ => self.in_blocks::<V, 8, 1>(),
        }
    }
}

impl<T: Float> Row<'_, T> {
    #[inline(always)]
    fn in_blocks<V: Vector<T>, const SIZE: usize, const PIXELS: usize>(&mut self) {
        let width = self.output.len() / self.channels;
        for channel in (0..self.channels).step_by(V::LANES) {
            for x in (0..width).step_by(PIXELS) {
                // The last block repeats its last pixel.
                self.block::<V, SIZE, PIXELS>(std::array::from_fn(|pixel| (x + pixel).min(width - 1)), channel);
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn block<V: Vector<T>, const SIZE: usize, const PIXELS: usize>(&mut self, pixels: [usize; PIXELS], channel: usize) {
        let mut sums = [[V::splat(T::ZERO); SIZE]; PIXELS];
        // SAFETY: the channels are whole vectors. `input` reaches to the last tap of the last pixel, `packed` has
        // `SIZE` vectors for each tap of each vector of channels, and the bias and the output are sliced.
        unsafe {
            let mut weights = self.packed.as_ptr().add(channel * self.taps.len() * SIZE);
            for &tap in self.taps {
                let mut values = [V::splat(T::ZERO); PIXELS];
                for pixel in 0..PIXELS {
                    values[pixel] = V::load(self.input.as_ptr().add(pixels[pixel] * self.step + tap + channel));
                }
                for distance in 0..SIZE {
                    let weight = V::load(weights.add(distance * V::LANES));
                    for pixel in 0..PIXELS {
                        sums[pixel][distance] = values[pixel].mul_add(weight, sums[pixel][distance]);
                    }
                }
                weights = weights.add(SIZE * V::LANES);
            }
            for pixel in 0..PIXELS {
                let mut total = gathered(sums[pixel]);
                if let Some(bias) = self.bias {
                    total = total.add(V::load(bias[channel..][..V::LANES].as_ptr()));
                }
                let target = &mut self.output[pixels[pixel] * self.channels + channel..][..V::LANES];
                total.store_first(target.as_mut_ptr(), V::LANES);
            }
        }
    }
}

/// Lane `l` of the result is the sum over `d` of lane `l ^ d` of `sums[d]`.
#[inline(always)]
fn gathered<T: Float, V: Vector<T>, const SIZE: usize>(sums: [V; SIZE]) -> V {
    let mut sums = sums;
    for half in (0..4).filter(|half| half + 4 < SIZE) {
        sums[half] = sums[half].add(exchanged::<T, V, 4>(sums[half + 4]));
    }
    for half in (0..2).filter(|half| half + 2 < SIZE) {
        sums[half] = sums[half].add(exchanged::<T, V, 2>(sums[half + 2]));
    }
    sums[0].add(exchanged::<T, V, 1>(sums[1]))
}

/// The compiler makes one shuffle of this.
#[inline(always)]
fn exchanged<T: Float, V: Vector<T>, const DISTANCE: usize>(vector: V) -> V {
    let mut lanes = [T::ZERO; MOST_LANES];
    // SAFETY: no vector has more lanes than these arrays.
    unsafe {
        vector.store_first(lanes.as_mut_ptr(), V::LANES);
        let mut exchanged = lanes;
        for (lane, value) in exchanged.iter_mut().enumerate() {
            *value = lanes[lane ^ DISTANCE];
        }
        V::load(exchanged.as_ptr())
    }
}
