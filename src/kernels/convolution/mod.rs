//! Convolution of channels-last images with filters laid out as `(output channel, input channel, taps)`.

mod backward;
mod banded;
mod depthwise;
mod frame;
mod narrow;
mod small_groups;
mod spread;
mod winograd;

pub use banded::{Banded, Layer, Middle};
pub(crate) use frame::Frame;
use mxide_tensor::{Float, Result, Scratch, TryCollect};
use winograd::Tiling;

use crate::gemm::{Epilogue, Matrix, Offsets, Packed, Patches, multiply, pack_transposed, packed_len};
use crate::parallel;
use crate::sliding::Sliding;

/// The pixels that all groups work on in turn, while they are in a cache.
const GROUPED_BAND: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
    pub sliding: Sliding,
}

impl Convolution {
    pub(crate) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.inputs && self.groups == self.outputs
    }

    /// The input and the output channels of one group.
    pub(crate) fn group_size(&self) -> (usize, usize) {
        (self.inputs / self.groups, self.outputs / self.groups)
    }

    /// The weights of one output channel.
    pub fn filter_len(&self) -> usize {
        self.group_size().0 * self.sliding.tap_count()
    }

    fn packed_group_len<T: Float>(&self) -> usize {
        packed_len::<T>(self.filter_len(), self.group_size().1)
    }

    /// The length of what [`pack`](Self::pack) makes. The layout does not depend on the images' size.
    pub fn packed_len<T: Float>(&self) -> usize {
        if self.is_depthwise() || self.has_small_groups::<T>() {
            self.outputs * self.filter_len()
        } else {
            self.groups * self.packed_group_len::<T>()
        }
    }

    pub fn pack<T: Float>(&self, weights: &[T], packed: &mut [T]) {
        if self.is_depthwise() {
            return depthwise::taps_first(self, weights, packed);
        }
        if self.has_small_groups::<T>() {
            return self.pack_small_groups(weights, packed);
        }
        let (outputs, len) = (self.group_size().1, self.filter_len());
        for group in 0..self.groups {
            let filters = Matrix::new(&weights[group * outputs * len..][..outputs * len], outputs, len);
            pack_transposed(filters, &mut packed[group * self.packed_group_len::<T>()..], self.sliding.tap_count());
        }
    }

    pub fn forward<T: Float>(
        &self,
        input: &[T],
        weights: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let mut packed = Scratch::new(self.packed_len::<T>())?;
        self.pack(weights, &mut packed);
        self.forward_packed(input, &packed, output, epilogue)
    }

    pub fn forward_packed<T: Float>(
        &self,
        input: &[T],
        packed: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        if self.is_depthwise() {
            depthwise::forward(self, input, packed, output, epilogue);
            return Ok(());
        }
        if self.has_small_groups::<T>() {
            return self.forward_small_groups(input, packed, output, epilogue);
        }
        if let Some(tiling) = Tiling::of::<T>(self).filter(|_| !epilogue.accumulate) {
            return tiling.forward(input, packed, output, epilogue);
        }
        self.forward_directly(input, packed, output, epilogue)
    }

    /// Where each run of a window starts, and how long it is. A row of adjacent taps is one run through memory.
    fn runs<T: Float>(&self, frame: &Frame<T>) -> Result<(Vec<usize>, usize)> {
        let axes = &self.sliding.axes;
        let width_taps = if self.groups == 1 && axes[2].dilate == 1 { axes[2].kernel } else { 1 };
        let tap_counts = [axes[0].kernel, axes[1].kernel, axes[2].kernel / width_taps];
        let starts = frame.grid(1, [0, 1, 2].map(|axis| (0, tap_counts[axis], axes[axis].dilate)))?;
        Ok((starts, width_taps * self.group_size().0))
    }

    /// Where each output pixel's window starts.
    fn windows<T: Float>(&self, frame: &Frame<T>) -> Result<Vec<usize>> {
        frame.grid(self.sliding.batch, self.sliding.axes.map(|axis| (0, axis.output, axis.stride)))
    }

    /// Computes just some output pixels, of a convolution with one group.
    fn forward_pixels<T: Float>(
        &self,
        pixels: &[usize],
        input: &[T],
        packed: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        if pixels.is_empty() {
            return Ok(());
        }
        let frame = Frame::for_taps(input, &self.sliding, self.inputs)?;
        let (runs, run_len) = self.runs(&frame)?;
        let windows = self.windows(&frame)?;
        let sources: Vec<_> = pixels.iter().map(|&pixel| windows[pixel]).try_vec()?;
        let targets: Vec<_> = pixels.iter().map(|&pixel| pixel * self.outputs).try_vec()?;
        let rows = Offsets::Listed(&sources);
        let patches = Patches { data: frame.data(), count: pixels.len(), rows, runs: &runs, run_len, step: 1 };
        let filters = Packed::new(packed, self.filter_len(), self.outputs);
        multiply(&patches, filters, output, Offsets::Listed(&targets), epilogue);
        Ok(())
    }

    fn forward_directly<T: Float>(
        &self,
        input: &[T],
        packed: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        if self.is_narrow::<T>() && !epilogue.accumulate {
            self.forward_narrow(input, packed, output, epilogue);
            return Ok(());
        }
        let (axes, (inputs, outputs)) = (&self.sliding.axes, self.group_size());
        let frame = Frame::for_taps(input, &self.sliding, self.inputs)?;
        let (runs, run_len) = self.runs(&frame)?;
        let is_dense = axes.iter().all(|axis| axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output);
        let listed = (!is_dense).then(|| self.windows(&frame)).transpose()?;
        let multiply_groups = |first: usize, output: &mut [T]| {
            let (start, rows) = match &listed {
                Some(listed) => (0, Offsets::Listed(&listed[first..])),
                None => (first * self.inputs, Offsets::Every(self.inputs)),
            };
            let residual = epilogue.residual.map(|residual| &residual[first * self.outputs..]);
            for group in 0..self.groups {
                let (data, count) = (&frame.data()[start + group * inputs..], output.len() / self.outputs);
                let patches = Patches { data, count, rows, runs: &runs, run_len, step: 1 };
                let filters = Packed::new(&packed[group * self.packed_group_len::<T>()..], self.filter_len(), outputs);
                let epilogue = Epilogue { residual, ..*epilogue }.skip_columns(group * outputs);
                multiply(&patches, filters, &mut output[group * outputs..], Offsets::Every(self.outputs), &epilogue);
            }
        };
        if self.groups > 2 && output.len() > 4 * GROUPED_BAND * self.outputs {
            let bands = output.chunks_mut(GROUPED_BAND * self.outputs).enumerate();
            parallel::for_each(bands, |(band, output)| multiply_groups(band * GROUPED_BAND, output));
        } else {
            multiply_groups(0, output);
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sliding::Slide;
    use crate::testing::{assert_close, noise, seeded};

    pub fn slide() -> impl Strategy<Value = Slide> {
        let usual = (1..12usize, 1..4usize, 1..4usize, 1..3usize, 0..3usize);
        let wide_kernel = (1..3usize, 6..9usize, 1..3usize, 1..3usize, 0..2usize);
        prop_oneof![2 => usual, 1 => wide_kernel].prop_map(|(more, kernel, stride, dilate, pad)| {
            let input = (kernel - 1) * dilate + more;
            Slide { input, output: (more + 2 * pad - 1) / stride + 1, kernel, stride, dilate, pad }
        })
    }

    /// Calls `visit(input, weight, output)` with the indices of every product.
    pub fn for_each_product(convolution: &Convolution, mut visit: impl FnMut(usize, usize, usize)) {
        let (sliding, (inputs, outputs)) = (convolution.sliding, convolution.group_size());
        let width = sliding.axes[2].output;
        for pixel in 0..sliding.output_rows() * width {
            sliding.for_each_source(&sliding.source_rows(pixel / width), pixel % width, |tap, source| {
                for (to, from) in (0..convolution.outputs).flat_map(|to| (0..inputs).map(move |from| (to, from))) {
                    let input = source * convolution.inputs + to / outputs * inputs + from;
                    visit(input, (to * inputs + from) * sliding.tap_count() + tap, pixel * convolution.outputs + to);
                }
            });
        }
    }

    proptest! {
        #![proptest_config(seeded(60))]
        #[test]
        fn all_three_directions_match_a_plain_loop(
            axes in prop::collection::vec(slide(), 1..4),
            (inputs, outputs, groups) in prop::sample::select(vec![(3, 20, 1), (70, 5, 1), (4, 6, 2), (6, 9, 3), (19, 19, 19)]),
        ) {
            check(Convolution { inputs, outputs, groups, sliding: Sliding::new(2, &axes) });
        }
    }

    proptest! {
        #![proptest_config(seeded(12))]
        #[test]
        fn so_do_those_of_three_by_three_depthwise_filters(
            (height, width, stride, pad) in (3..9usize, 3..9usize, 1..3usize, 0..4usize),
        ) {
            let slide =
                |input| Slide { input, output: (input + 2 * pad - 3) / stride + 1, kernel: 3, stride, pad, dilate: 1 };
            let sliding = Sliding::new(2, &[slide(height), slide(width)]);
            check(Convolution { inputs: 37, outputs: 37, groups: 37, sliding });
        }

        #[test]
        fn so_do_those_in_small_groups(axes in prop::collection::vec(slide(), 1..3)) {
            for groups in [4, 8, 16] {
                check(Convolution { inputs: 32, outputs: 32, groups, sliding: Sliding::new(2, &axes) });
            }
        }

        #[test]
        fn so_do_those_with_few_channels(
            (height, width, stride, pad) in (slide(), 33..70usize, 1..3usize, 0..4usize),
            (inputs, outputs) in prop::sample::select(vec![(3, 70), (9, 4), (1, 17)]),
        ) {
            let width = Slide { input: width, output: (width + 2 * pad - 3) / stride + 1, kernel: 3, stride, pad, dilate: 1 };
            let convolution = Convolution { inputs, outputs, groups: 1, sliding: Sliding::new(2, &[height, width]) };
            assert!(convolution.is_narrow::<f32>());
            check(convolution);
        }

        #[test]
        fn so_do_those_of_winograd(
            (height, width, pad) in (7..24usize, 7..24usize, 0..4usize),
            (inputs, outputs) in prop::sample::select(vec![(24, 25), (140, 33), (30, 70)]),
        ) {
            let slide = |output| Slide { input: output + 2 - 2 * pad, output, kernel: 3, pad, ..Slide::UNIT };
            let sliding = Sliding::new(2, &[slide(height), slide(width)]);
            let convolution = Convolution { inputs, outputs, groups: 1, sliding };
            assert!(Tiling::of::<f32>(&convolution).is_some());
            check(convolution);
        }
    }

    fn check(convolution: Convolution) {
        let Convolution { inputs, outputs, .. } = convolution;
        let x = noise::<f32>(2 * convolution.sliding.product(|axis| axis.input) * inputs, 1);
        let w = noise::<f32>(outputs * convolution.filter_len(), 2);
        let dy = noise::<f32>(2 * convolution.sliding.product(|axis| axis.output) * outputs, 3);
        let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|like| vec![0.0; like.len()]);
        for_each_product(&convolution, |input, weight, output| {
            y[output] += f64::from(x[input] * w[weight]);
            dx[input] += f64::from(dy[output] * w[weight]);
            dw[weight] += f64::from(dy[output] * x[input]);
        });
        let mut got = [&dy, &x, &w].map(|like| vec![f32::NAN; like.len()]);
        convolution.forward(&x, &w, &mut got[0], &Epilogue::default()).unwrap();
        convolution.backward_input(&dy, &w, &mut got[1]).unwrap();
        convolution.backward_weights(&x, &dy, &mut got[2]).unwrap();
        got.iter().zip([y, dx, dw]).for_each(|(got, expected)| assert_close(got, &expected, 1e-4));
    }
}
