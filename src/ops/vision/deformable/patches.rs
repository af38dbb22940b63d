//! The patches of a deformable convolution. Every array has its channels last, so that sampling is vectorised.

use std::ops::Range;

use mxide_graph::prelude::*;
use mxide_kernels::sliding::Slide;

use super::Tap;

/// From images, offsets and perhaps masks, to a row for each position that is ordered by group, tap and channel.
pub struct Patches {
    pub slides: [Slide; 2],
    pub channels: usize,
    pub groups: usize,
    pub offset_groups: usize,
    pub is_modulated: bool,
}

/// One tap of one position, for the channels that share an offset.
struct Sample<T> {
    /// Its place among the masks of its position.
    index: usize,
    tap: usize,
    channels: Range<usize>,
    rows: [Option<Tap<T>>; 2],
    columns: [Option<Tap<T>>; 2],
    mask: T,
}

impl<T: Float> Sample<T> {
    #[inline(always)]
    fn corners(&self) -> impl Iterator<Item = (Tap<T>, Tap<T>)> {
        (0..4).filter_map(|corner| self.rows[corner / 2].zip(self.columns[corner % 2]))
    }
}

impl Patches {
    fn taps(&self) -> usize {
        self.slides[0].kernel * self.slides[1].kernel
    }

    fn positions(&self) -> usize {
        self.slides[0].output * self.slides[1].output
    }

    fn row_len(&self) -> usize {
        self.taps() * self.channels
    }

    /// The two kinds of convolution treat the border differently.
    #[inline(always)]
    fn taps_at<T: Float>(&self, axis: usize, position: usize, tap: usize, offset: T) -> [Option<Tap<T>>; 2] {
        let Slide { input, stride, dilate, pad, .. } = self.slides[axis];
        let place = T::of_i64((position * stride + tap * dilate) as i64 - pad as i64) + offset;
        match place < T::of_i64(input as i64) && input > 0 {
            true if self.is_modulated && place > -T::ONE => Tap::around(place, input),
            true if place >= T::ZERO => Tap::within(place, input),
            _ => [None; 2],
        }
    }

    /// The samples of a row of the result.
    #[inline(always)]
    fn samples<'a, T: Float>(&'a self, inputs: &[Tensor<'a>], row: usize) -> impl Iterator<Item = Sample<T>> {
        let (taps, [_, across], width) = (self.taps(), self.slides, self.channels / self.offset_groups);
        let (count, position) = (taps * self.offset_groups, row % self.positions());
        let (y, x) = (position / across.output, position % across.output);
        let masks = inputs.get(2).map(|masks| &masks.data::<T>()[row * count..]);
        let offsets = &inputs[1].data::<T>().as_chunks().0[row * count..][..count];
        offsets.iter().enumerate().map(
            #[inline(always)]
            move |(index, &[down, right])| {
                let (group, tap) = (index / taps, index % taps);
                let (rows, columns) =
                    (self.taps_at(0, y, tap / across.kernel, down), self.taps_at(1, x, tap % across.kernel, right));
                let mask = masks.map_or(T::ONE, |masks| masks[index]);
                Sample { index, tap, channels: group * width..(group + 1) * width, rows, columns, mask }
            },
        )
    }

    /// Splits a sample's channels where the convolution's groups meet, and gives each run's place in a row.
    #[inline(always)]
    fn runs<T>(&self, sample: &Sample<T>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let (width, Range { start, end }) = (self.channels / self.groups, sample.channels.clone());
        (start / width..end.div_ceil(width)).map(move |group| {
            let run = start.max(group * width)..end.min((group + 1) * width);
            let place = (group * self.taps() + sample.tap) * width + run.start - group * width;
            (run, place)
        })
    }

    /// Where the channels of a pixel start, in the image that a row of the result belongs to.
    #[inline(always)]
    fn pixel<T>(&self, image: usize, row: Tap<T>, column: Tap<T>) -> usize {
        ((image * self.slides[0].input + row.pixel) * self.slides[1].input + column.pixel) * self.channels
    }

    fn forward<T: Float>(&self, inputs: &[Tensor], output: &mut [T]) {
        let (images, len) = (inputs[0].data::<T>(), self.row_len());
        parallel::for_each_row(output, len, 4 * len, |index, patch| {
            patch.fill(T::ZERO);
            let image = index / self.positions();
            vectorized!(T, |_| for sample in self.samples::<T>(inputs, index) {
                for (run, place) in self.runs(&sample) {
                    for (row, column) in sample.corners() {
                        let source = &images[self.pixel(image, row, column)..][run.clone()];
                        add_scaled(&mut patch[place..], source, row.weight * column.weight * sample.mask);
                    }
                }
            });
        });
    }

    /// Each task owns a band of rows of an image, and takes what falls into it from all of that image's samples.
    fn image_gradient<T: Float>(&self, inputs: &[Tensor], dy: &[T], gradient: &mut [T]) {
        const MOST_BANDS: usize = 8;
        let (line, height) = (self.slides[1].input * self.channels, self.slides[0].input);
        let band = height.div_ceil(MOST_BANDS.div_ceil(inputs[0].shape[0]).min(self.channels.div_ceil(64)));
        let images = gradient.chunks_mut(height * line).enumerate();
        let bands =
            images.flat_map(|(image, all)| all.chunks_mut(band * line).enumerate().map(move |band| (image, band)));
        parallel::for_each(bands, |(image, (index, gradient))| {
            gradient.fill(T::ZERO);
            let own = index * band..(index + 1) * band;
            vectorized!(T, |_| for position in image * self.positions()..(image + 1) * self.positions() {
                for sample in self.samples::<T>(inputs, position) {
                    for (row, column) in sample.corners().filter(|(row, _)| own.contains(&row.pixel)) {
                        let target = &mut gradient[self.pixel(0, row, column) - own.start * line..];
                        for (run, place) in self.runs(&sample) {
                            let dy = &dy[position * self.row_len() + place..];
                            add_scaled(&mut target[run], dy, row.weight * column.weight * sample.mask);
                        }
                    }
                }
            });
        });
    }

    /// For each sample, the slopes by its two offsets and by its mask.
    fn sample_gradients<T: Float>(&self, inputs: &[Tensor], dy: &[T], slopes: &mut [[T; 3]]) {
        let (images, len) = (inputs[0].data::<T>(), self.row_len());
        parallel::for_each_row(slopes, self.taps() * self.offset_groups, 4 * len, |index, slopes| {
            slopes.fill([T::ZERO; 3]);
            vectorized!(T, |maths| for sample in self.samples::<T>(inputs, index) {
                let [down, right, mask] = &mut slopes[sample.index];
                for (run, place) in self.runs(&sample) {
                    for (row, column) in sample.corners() {
                        let source = &images[self.pixel(index / self.positions(), row, column)..][run.clone()];
                        let product = maths.dot(source, &dy[index * len + place..][..run.len()]);
                        *down += product * row.slope * column.weight * sample.mask;
                        *right += product * row.weight * column.slope * sample.mask;
                        *mask += product * row.weight * column.weight;
                    }
                }
            });
        });
    }

    fn gradients<T: Float>(&self, inputs: &[Tensor], dy: &[T], gradients: &mut [Option<TensorMut>]) -> Result<()> {
        if let Some(images) = gradients[0].as_mut().filter(|images| !images.bytes.is_empty()) {
            self.image_gradient(inputs, dy, images.data());
        }
        if gradients[1..].iter().any(Option::is_some) {
            let mut slopes = Scratch::<T>::new(inputs[1].shape.size() / 2 * 3)?;
            self.sample_gradients(inputs, dy, slopes.as_chunks_mut().0);
            for (gradient, part) in gradients[1..].iter_mut().zip([0..2, 2..3]) {
                let targets = gradient.iter_mut().flat_map(|gradient| gradient.data().chunks_mut(part.len()));
                targets
                    .zip(slopes.chunks(3))
                    .for_each(|(target, slopes)| target.copy_from_slice(&slopes[part.clone()]));
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn add_scaled<T: Float>(sums: &mut [T], values: &[T], factor: T) {
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += factor * value);
}

impl GivenOutputs for Patches {}

impl Operator for Patches {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0, 1, 2], &[0, 1, 2], &[])
    }
}

impl Kernel for Patches {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(inputs, outputs[0].data()));
        Ok(())
    }
}

impl BackwardKernel for Patches {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        with_float!(saved.grads[0].dtype, T => self.gradients::<T>(&saved.inputs, saved.grads[0].data(), gradients))
    }
}
