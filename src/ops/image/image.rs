//! Pixels in rows, with the channels of each together.

use mxide_tensor::{Result, Scratch, ensure};

/// The most pixels in an image, so that a few bytes of header cannot claim all memory.
pub const MOST_PIXELS: usize = 1 << 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    pub top: usize,
    pub left: usize,
    pub size: [usize; 2],
}

impl Rect {
    pub fn whole(size: [usize; 2]) -> Self {
        Self { top: 0, left: 0, size }
    }
}

pub struct Image {
    /// The height and the width.
    pub size: [usize; 2],
    pub channels: usize,
    pub pixels: Scratch<u8>,
}

impl Image {
    pub fn check_size([height, width]: [usize; 2]) -> Result<()> {
        let fits = (1..=MOST_PIXELS).contains(&height.saturating_mul(width));
        ensure!(fits, "an image must have 1 to {MOST_PIXELS} pixels, but this one is {height} high and {width} wide");
        Ok(())
    }

    /// An image with arbitrary contents.
    pub fn new(size: [usize; 2], channels: usize) -> Result<Self> {
        Self::check_size(size)?;
        Ok(Self { size, channels, pixels: Scratch::new(size[0] * size[1] * channels)? })
    }

    pub fn region(&self) -> Region<'_, u8> {
        Region::new(&self.pixels, self.size, self.channels)
    }

    pub fn mirror(&mut self) {
        for row in self.pixels.chunks_mut(self.size[1] * self.channels) {
            row.reverse();
            row.chunks_mut(self.channels).for_each(<[u8]>::reverse);
        }
    }

    /// A canvas of one value with this image in it, at `place`'s corner.
    pub fn framed(&self, place: Rect, fill: u8) -> Result<Self> {
        let mut canvas = Self::new(place.size, self.channels)?;
        canvas.pixels.fill(fill);
        let rows = canvas.pixels.chunks_mut(place.size[1] * self.channels).skip(place.top);
        for (target, source) in rows.zip(self.region().rows()) {
            target[place.left * self.channels..][..source.len()].copy_from_slice(source);
        }
        Ok(canvas)
    }
}

/// A rectangle of an image's pixels.
#[derive(Clone, Copy)]
pub struct Region<'a, T> {
    pixels: &'a [T],
    stride: usize,
    pub size: [usize; 2],
    pub channels: usize,
}

impl<'a, T: Copy> Region<'a, T> {
    pub fn new(pixels: &'a [T], size: [usize; 2], channels: usize) -> Self {
        Self { pixels, stride: size[1] * channels, size, channels }
    }

    pub fn crop(self, rect: Rect) -> Self {
        Self { pixels: &self.pixels[rect.top * self.stride + rect.left * self.channels..], size: rect.size, ..self }
    }

    pub fn row(&self, index: usize) -> &'a [T] {
        &self.pixels[index * self.stride..][..self.size[1] * self.channels]
    }

    pub fn rows(self) -> impl Iterator<Item = &'a [T]> {
        (0..self.size[0]).map(move |index| self.row(index))
    }
}
