//! How a window slides over NHWC (channels-last) images of up to three dimensions.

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

    /// The distance from the first tap to the last, inclusive.
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilate + 1
    }

    /// The inputs that some outputs read.
    pub fn reach(&self, outputs: &Range<usize>) -> Range<usize> {
        let inside = |padded: usize| padded.saturating_sub(self.pad).min(self.input);
        inside(outputs.start * self.stride)..inside((outputs.end - 1) * self.stride + self.span())
    }

    /// The taps of an output that fall inside the input.
    #[inline]
    pub fn taps(&self, output: usize) -> Range<usize> {
        let steps = |distance: usize| if self.dilate == 1 { distance } else { distance.div_ceil(self.dilate) };
        let start = output * self.stride;
        let end = steps((self.input + self.pad).saturating_sub(start)).min(self.kernel);
        steps(self.pad.saturating_sub(start)).min(end)..end
    }

    /// The first tap that any output has inside the input, and the axis without the taps before that and after the last.
    pub fn trimmed(&self) -> (usize, Self) {
        let first = self.taps(self.output.saturating_sub(1)).start.min(self.pad / self.dilate);
        let end = self.taps(0).end;
        if first >= end {
            return (0, *self);
        }
        (first, Self { kernel: end - first, pad: self.pad - first * self.dilate, ..*self })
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

    /// For one of so many equal parts of the batch, if it has those.
    pub fn part_of_batch(&self, parts: usize) -> Option<Self> {
        self.batch.is_multiple_of(parts).then_some(Self { batch: self.batch / parts, axes: self.axes })
    }

    pub fn product(&self, of: impl Fn(&Slide) -> usize) -> usize {
        self.axes.iter().map(of).product()
    }

    pub fn tap_count(&self) -> usize {
        self.product(|axis| axis.kernel)
    }

    /// The elements of all input images. It saturates, so that no check of a length can wrap around.
    pub fn input_len(&self, channels: usize) -> usize {
        self.axes.iter().fold(self.batch.saturating_mul(channels), |len, axis| len.saturating_mul(axis.input))
    }

    pub fn output_len(&self, channels: usize) -> usize {
        self.axes.iter().fold(self.batch.saturating_mul(channels), |len, axis| len.saturating_mul(axis.output))
    }

    /// Whether each output pixel reads just the input pixel in its own place.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| (axis.kernel, axis.stride, axis.pad) == (1, 1, 0) && axis.input == axis.output)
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
        let mut sources = SmallVec::new();
        for i in depth.taps(z) {
            for j in height.taps(y) {
                let row = (image * depth.input + depth.source(z, i)) * height.input + height.source(y, j);
                sources.push(((i * height.kernel + j) * width.kernel, row * width.input));
            }
        }
        sources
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

/// Some whole images, or a band of one image, as a window over those pixels alone.
#[derive(Clone, Copy)]
pub struct Piece {
    pub sliding: Sliding,
    /// Its first pixels among those of all the images.
    pub first_input: usize,
    pub first_output: usize,
}

impl Piece {
    /// Its elements among those of all the input images.
    pub fn inputs(&self, channels: usize) -> Range<usize> {
        self.first_input * channels..self.first_input * channels + self.sliding.input_len(channels)
    }

    pub fn outputs(&self, channels: usize) -> Range<usize> {
        self.first_output * channels..self.first_output * channels + self.sliding.output_len(channels)
    }
}

/// Images are cut across their outermost axis. A *slice* is one position of that: a row of a picture, or a plane of a
/// volume.
impl Sliding {
    pub fn outer_axis(&self) -> usize {
        self.axes[..2].iter().position(|axis| *axis != Slide::UNIT).unwrap_or(2)
    }

    /// The pixels in a slice of the input, and in one of the output.
    pub fn slice_pixels(&self) -> (usize, usize) {
        let inner = &self.axes[self.outer_axis() + 1..];
        (inner.iter().map(|axis| axis.input).product(), inner.iter().map(|axis| axis.output).product())
    }

    /// Some output slices of one image.
    pub fn band(&self, image: usize, slices: Range<usize>) -> Piece {
        let outer = self.outer_axis();
        let whole = self.axes[outer];
        let reach = whole.reach(&slices);
        let pad = (reach.start + whole.pad).saturating_sub(slices.start * whole.stride);
        let mut sliding = Self { batch: 1, axes: self.axes };
        sliding.axes[outer] = Slide { input: reach.len(), output: slices.len(), pad, ..whole };
        let (input_pixels, output_pixels) = self.slice_pixels();
        Piece {
            sliding,
            first_input: (image * whole.input + reach.start) * input_pixels,
            first_output: (image * whole.output + slices.start) * output_pixels,
        }
    }

    /// About `count` pieces of like size, or as many as there are slices.
    pub fn pieces(&self, count: usize) -> Vec<Piece> {
        let count = count.max(1);
        if count <= self.batch {
            let images = |index: usize| {
                let (first, end) = (self.batch * index / count, self.batch * (index + 1) / count);
                Piece {
                    sliding: Self { batch: end - first, axes: self.axes },
                    first_input: first * self.product(|axis| axis.input),
                    first_output: first * self.product(|axis| axis.output),
                }
            };
            return (0..count).map(images).collect();
        }
        let slices = self.axes[self.outer_axis()].output;
        let bands = count.div_ceil(self.batch.max(1)).min(slices);
        let band = |index: usize| {
            self.band(index / bands, slices * (index % bands) / bands..slices * (index % bands + 1) / bands)
        };
        (0..self.batch * bands).map(band).collect()
    }
}
