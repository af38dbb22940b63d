//! Images inside a border of zeros, so that every tap of every output can be read without a test.

use mxide_tensor::{Element, Result, Scratch, fallible};

use crate::parallel;
use crate::sliding::Sliding;

pub struct PaddedInput<'a, T> {
    images: &'a [T],
    /// The copy with the border, if one is needed.
    padded: Option<Scratch<T>>,
    size: [usize; 3],
    channels: usize,
}

impl<'a, T: Element> PaddedInput<'a, T> {
    /// The input of a sliding window, with all the padding that its taps reach.
    pub fn for_taps(images: &'a [T], sliding: &Sliding, channels: usize) -> Result<Self> {
        let reach = sliding.axes.map(|axis| axis.output.saturating_sub(1) * axis.stride + axis.span());
        Self::new(
            images,
            sliding.batch,
            channels,
            sliding.axes.map(|axis| axis.input),
            sliding.axes.map(|axis| axis.pad),
            reach,
        )
    }

    /// Puts `before` zeros ahead of each axis, and enough behind it to make it `least` long.
    pub fn new(
        images: &'a [T],
        batch: usize,
        channels: usize,
        inner: [usize; 3],
        before: [usize; 3],
        least: [usize; 3],
    ) -> Result<Self> {
        let size = [0, 1, 2].map(|axis| least[axis].max(before[axis] + inner[axis]));
        if size == inner {
            return Ok(Self::bare(images, size, channels));
        }
        let mut padded = Scratch::new(size.iter().fold(batch * channels, |len, &dim| len.saturating_mul(dim)))?;
        parallel::for_each_row(&mut padded, size[2] * channels, size[2] * channels, |row, target| {
            let inside = |at: usize, axis: usize| at.checked_sub(before[axis]).filter(|&at| at < inner[axis]);
            let (image, z, y) = (row / size[1] / size[0], inside(row / size[1] % size[0], 0), inside(row % size[1], 1));
            let Some((z, y)) = z.zip(y) else { return target.fill(T::default()) };
            let (left, rest) = target.split_at_mut(before[2] * channels);
            let (middle, right) = rest.split_at_mut(inner[2] * channels);
            left.fill(T::default());
            middle.copy_from_slice(&images[((image * inner[0] + z) * inner[1] + y) * middle.len()..][..middle.len()]);
            right.fill(T::default());
        });
        Ok(Self { images, padded: Some(padded), size, channels })
    }

    /// Where each output pixel's window starts.
    pub fn windows(&self, sliding: &Sliding) -> Result<Vec<usize>> {
        self.grid(sliding.batch, sliding.axes.map(|axis| (0, axis.output, axis.stride)))
    }

    /// Where each run of `run_taps` taps starts in a window.
    pub fn runs(&self, sliding: &Sliding, run_taps: usize) -> Result<Vec<usize>> {
        let [depth, height, width] = sliding.axes;
        self.grid(
            1,
            [
                (0, depth.kernel, depth.dilate),
                (0, height.kernel, height.dilate),
                (0, width.kernel / run_taps, width.dilate),
            ],
        )
    }

    pub fn bare(images: &'a [T], size: [usize; 3], channels: usize) -> Self {
        Self { images, padded: None, size, channels }
    }

    pub fn width(&self) -> usize {
        self.size[2]
    }

    pub fn data(&self) -> &[T] {
        self.padded.as_deref().unwrap_or(self.images)
    }

    /// The offsets of a grid of pixels in each of the first images. An axis is a start, a count and a step.
    pub fn grid(&self, images: usize, axes: [(usize, usize, usize); 3]) -> Result<Vec<usize>> {
        let along = |axis: usize| (0..axes[axis].1).map(move |index| axes[axis].0 + index * axes[axis].2);
        let mut offsets = fallible::with_capacity(axes.iter().fold(images, |count, axis| count * axis.1))?;
        for plane in (0..images).flat_map(|image| along(0).map(move |z| image * self.size[0] + z)) {
            for row in along(1).map(|y| (plane * self.size[1] + y) * self.size[2]) {
                offsets.extend(along(2).map(|x| (row + x) * self.channels));
            }
        }
        Ok(offsets)
    }
}
