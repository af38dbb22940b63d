//! How a window slides over channels-last images of up to three dimensions.

use std::ops::Range;

use smallvec::SmallVec;

/// One spatial axis. Tap `k` of output `o` reads input `o * stride + k * dilate - pad`, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slide {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilate: usize,
    pub pad: usize,
}

impl Slide {
    /// An axis that the images do not have.
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilate: 1, pad: 0 };

    /// The taps of an output that fall inside the input.
    #[inline]
    pub fn taps(&self, output: usize) -> Range<usize> {
        let steps = |distance: usize| if self.dilate == 1 { distance } else { distance.div_ceil(self.dilate) };
        let start = output * self.stride;
        let end = steps((self.input + self.pad).saturating_sub(start)).min(self.kernel);
        steps(self.pad.saturating_sub(start)).min(end)..end
    }

    /// The input that one of an output's [`taps`](Self::taps) reads.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilate - self.pad
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sliding {
    pub batch: usize,
    /// Depth, height and width.
    pub axes: [Slide; 3],
}

impl Sliding {
    /// For up to three axes, the last of which is the width.
    pub fn new(batch: usize, axes: &[Slide]) -> Self {
        let mut all = [Slide::UNIT; 3];
        all[3 - axes.len()..].copy_from_slice(axes);
        Self { batch, axes: all }
    }

    pub fn product(&self, of: impl Fn(&Slide) -> usize) -> usize {
        self.axes.iter().map(of).product()
    }

    pub fn tap_count(&self) -> usize {
        self.product(|axis| axis.kernel)
    }

    /// The rows of all output images.
    pub fn output_rows(&self) -> usize {
        self.batch * self.axes[0].output * self.axes[1].output
    }

    /// The image, depth and height of an output row.
    pub fn locate(&self, row: usize) -> [usize; 3] {
        let [depth, height, _] = &self.axes;
        [row / height.output / depth.output, row / height.output % depth.output, row % height.output]
    }

    /// For each input row that an output row reads: its first tap, and its first pixel.
    pub fn source_rows(&self, row: usize) -> SmallVec<[(usize, usize); 8]> {
        let ([depth, height, width], [image, z, y]) = (&self.axes, self.locate(row));
        let source = |(i, j): (usize, usize)| {
            let row = (image * depth.input + depth.source(z, i)) * height.input + height.source(y, j);
            ((i * height.kernel + j) * width.kernel, row * width.input)
        };
        depth.taps(z).flat_map(|i| height.taps(y).map(move |j| (i, j))).map(source).collect()
    }

    /// Calls `visit(tap, input pixel)` for what one pixel of an output row reads.
    #[inline(always)]
    pub fn for_each_source(&self, source_rows: &[(usize, usize)], x: usize, mut visit: impl FnMut(usize, usize)) {
        let (width, taps) = (&self.axes[2], self.axes[2].taps(x));
        for &(first_tap, first_pixel) in source_rows {
            for tap in taps.clone() {
                visit(first_tap + tap, first_pixel + width.source(x, tap));
            }
        }
    }
}
