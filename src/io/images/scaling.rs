//! The resizing that both augmenters do.

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::resample::{resized, with_shorter_side};
use mxide_ops_image::{Draws, Image, Interpolation, Rect, Region};

const BY_DIRECTION: i32 = 9;
const AT_RANDOM: i32 = 10;
/// How many of the first methods a random one is among.
const RANDOM_METHODS: usize = 5;

params! {
    pub struct Scaling {
        /// First resize the shorter side to this; -1 for not at all.
        resize: i32 = -1,
        /// 0 is nearest, 1 linear, 2 cubic, 3 by area, 4 Lanczos, 9 the best for the direction, and 10 any at random.
        inter_method: i32 = 1,
        /// The value of pixels outside the image.
        fill_value: i32 = 255,
    }
}

impl Scaling {
    pub fn checked(self) -> Result<Self> {
        let resize = self.resize;
        ensure!(resize == -1 || resize > 0, "resize must be positive or -1, but is {resize}");
        Ok(self)
    }

    pub fn fill(&self) -> u8 {
        self.fill_value.clamp(0, 255) as u8
    }

    /// The size that `resize` gives an image.
    pub fn first_size(&self, size: [usize; 2]) -> [usize; 2] {
        usize::try_from(self.resize).map_or(size, |side| with_shorter_side(size, side))
    }

    /// As in MXNet, an unknown method is an error only once it is needed.
    pub fn mode(&self, from: [usize; 2], to: [usize; 2], random: &mut Mt) -> Result<Interpolation> {
        match self.inter_method {
            BY_DIRECTION if to[0] > from[0] && to[1] > from[1] => Ok(Interpolation::Cubic),
            BY_DIRECTION if to[0] < from[0] && to[1] < from[1] => Ok(Interpolation::Area),
            BY_DIRECTION => Ok(Interpolation::Linear),
            AT_RANDOM => Interpolation::from_code(random.below(RANDOM_METHODS) as i32),
            code => Interpolation::from_code(code).map_err(|error| error.within("inter_method, if not 9 or 10")),
        }
    }

    /// One rectangle of what a region is at another size.
    pub fn part(&self, source: Region<u8>, size: [usize; 2], wanted: Rect, random: &mut Mt) -> Result<Image> {
        resized(source, self.mode(source.size, size, random)?, size, wanted)
    }

    pub fn whole(&self, image: Image, size: [usize; 2], random: &mut Mt) -> Result<Image> {
        if image.size == size { Ok(image) } else { self.part(image.region(), size, Rect::whole(size), random) }
    }
}
