//! Which way up a photograph is.

use mxide_tensor::Result;

use crate::Image;

/// How to find an upright pixel in the stored image: swap its coordinates, then count each from the far end.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Orientation {
    is_transposed: bool,
    is_reversed: [bool; 2],
}

impl Orientation {
    /// From the value of the tag that EXIF and TIFF share.
    pub fn from_code(code: usize) -> Self {
        let is_reversed = [matches!(code, 3 | 4 | 6 | 7), matches!(code, 2 | 3 | 7 | 8)];
        Self { is_transposed: matches!(code, 5..=8), is_reversed }
    }

    pub fn size(self, [height, width]: [usize; 2]) -> [usize; 2] {
        if self.is_transposed { [width, height] } else { [height, width] }
    }

    pub fn apply(self, stored: Image) -> Result<Image> {
        if self == Self::default() {
            return Ok(stored);
        }
        let (size, channels) = (self.size(stored.size), stored.channels);
        let mut upright = Image::new(size, channels)?;
        for (index, pixel) in upright.pixels.chunks_exact_mut(channels).enumerate() {
            let place = self.size([index / size[1], index % size[1]]);
            let along = |axis: usize| {
                if self.is_reversed[axis] { stored.size[axis] - 1 - place[axis] } else { place[axis] }
            };
            pixel.copy_from_slice(&stored.region().row(along(0))[along(1) * channels..][..channels]);
        }
        Ok(upright)
    }
}
