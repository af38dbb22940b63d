//! Augments images whose labels do not depend on where things are.

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::colour::{self, Adjustment};
use mxide_ops_image::{Draws, Image, Rect, Warp};

use super::scaling::Scaling;
use super::{Augment, Picture};
use crate::settings;

const CROP_ATTEMPTS: usize = 10;
const NO_LIMIT: f32 = 1e10;

params! {
    pub struct Augmenting {
        /// Crop at a random place, instead of in the middle.
        rand_crop: bool = false,
        /// Crop a random area and aspect ratio, and resize that.
        random_resized_crop: bool = false,
        /// Rotate by up to so many degrees either way.
        max_rotate_angle: i32 = 0,
        /// The greatest aspect ratio; or, without a least one, how far from 1 it may be.
        max_aspect_ratio: f32 = 0.0,
        /// The least aspect ratio.
        min_aspect_ratio: Option<f32> = None,
        /// Shear by up to this ratio either way.
        max_shear_ratio: f32 = 0.0,
        /// The greatest side of a square to crop and resize; -1 for none.
        max_crop_size: i32 = -1,
        /// The least side of that square.
        min_crop_size: i32 = -1,
        /// The greatest factor to scale by.
        max_random_scale: f32 = 1.0,
        /// The least factor to scale by.
        min_random_scale: f32 = 1.0,
        /// The greatest fraction of the area that random_resized_crop keeps.
        max_random_area: f32 = 1.0,
        /// The least fraction of the area that random_resized_crop keeps.
        min_random_area: f32 = 1.0,
        /// The greatest side after scaling.
        max_img_size: f32 = NO_LIMIT,
        /// The least side after scaling.
        min_img_size: f32 = 0.0,
        /// How far from 1 a random factor for brightness may be.
        brightness: f32 = 0.0,
        /// How far from 1 a random factor for contrast may be.
        contrast: f32 = 0.0,
        /// How far from 1 a random factor for saturation may be.
        saturation: f32 = 0.0,
        /// The standard deviation of random lighting.
        pca_noise: f32 = 0.0,
        /// The most to shift the hue by, of 180.
        random_h: i32 = 0,
        /// The most to shift the saturation by, of 255.
        random_s: i32 = 0,
        /// The most to shift the lightness by, of 255.
        random_l: i32 = 0,
        /// Rotate by so many degrees, if positive.
        rotate: i32 = -1,
        /// Angles to choose from, with commas between.
        rotate_list: String = String::new(),
        /// The width of a border to add before cropping.
        pad: i32 = 0,
    }
}

pub struct Classification {
    by: Augmenting,
    scaling: Scaling,
    size: [usize; 2],
    aspect_ratios: [f32; 2],
    /// The angles to choose from, instead of a range.
    angles: Vec<i32>,
}

impl Classification {
    pub fn new(attrs: &Attrs, size: [usize; 2]) -> Result<Self> {
        let (by, scaling) = (settings::parse::<Augmenting>(attrs)?, settings::parse::<Scaling>(attrs)?.checked()?);
        let spread = by.max_aspect_ratio;
        let aspect_ratios = by.min_aspect_ratio.map_or([1.0 - spread, 1.0 + spread], |least| [least, spread]);
        let listed = by.rotate_list.split([',', '[', ']', '(', ')']).map(str::trim).filter(|angle| !angle.is_empty());
        let angle = |text: &str| {
            let degrees = text.parse::<f32>().map_err(|_| error!("rotate_list: {text:?} is not a number"))?;
            Ok(degrees as i32)
        };
        let mut angles: Vec<i32> = listed.map(angle).collect::<Result<_>>()?;
        if angles.is_empty() && by.rotate > 0 {
            angles.push(by.rotate);
        }
        let this = Self { by, scaling, size, aspect_ratios, angles };
        this.check()?;
        Ok(this)
    }

    fn check(&self) -> Result<()> {
        let (by, ratios) = (&self.by, self.aspect_ratios);
        let (sides, areas) = ([by.min_crop_size, by.max_crop_size], [by.min_random_area, by.max_random_area]);
        let are_sides = sides == [-1; 2] || 0 < sides[0] && sides[0] <= sides[1];
        ensure!(are_sides, "min_crop_size and max_crop_size must be positive and ascend, but are {sides:?}");
        if by.random_resized_crop {
            let is_alone = !self.scales() && sides == [-1; 2] && !by.rand_crop;
            ensure!(is_alone, "random_resized_crop cannot be combined with rand_crop, a crop size or a random scale");
            ensure!(areas.is_sorted(), "min_random_area and max_random_area must ascend, but are {areas:?}");
            ensure!(ratios[0] > 0.0 && ratios.is_sorted(), "the aspect ratios must be positive and ascend: {ratios:?}");
        }
        Ok(())
    }

    fn scales(&self) -> bool {
        self.by.min_random_scale != 1.0 || self.by.max_random_scale != 1.0
    }

    fn warps(&self) -> bool {
        let by = &self.by;
        let turns = by.max_rotate_angle > 0 || !self.angles.is_empty() || by.max_shear_ratio > 0.0;
        let stretches = !by.random_resized_crop && self.aspect_ratios != [1.0; 2];
        turns || stretches || self.scales() || by.max_img_size != NO_LIMIT || by.min_img_size != 0.0
    }

    fn warp<'a>(&self, image: &'a Image, random: &mut Mt) -> Result<Warp<'a>> {
        let (by, most) = (&self.by, self.by.max_rotate_angle.max(0) as usize);
        let degrees = match self.angles.len() {
            0 => random.below(2 * most + 1) as f32 - most as f32,
            count => self.angles[random.below(count)] as f32,
        };
        let ((sin, cos), shear) = (degrees.to_radians().sin_cos(), random.within(by.max_shear_ratio));
        let scale = random.between(by.min_random_scale, by.max_random_scale);
        let ratio =
            if by.random_resized_crop { 1.0 } else { random.between(self.aspect_ratios[0], self.aspect_ratios[1]) };
        let across = 2.0 * scale / (1.0 + ratio);
        let down = [-sin, cos].map(|entry| entry * ratio * across);
        let matrix = [[cos * across + shear * down[0], sin * across + shear * down[1]], down];
        let extent = image.size.map(|len| (scale * len as f32).min(by.max_img_size).max(by.min_img_size));
        let mode = self.scaling.mode(image.size, extent.map(|len| len as usize), random)?;
        Warp::new(image, matrix, mode, extent, self.scaling.fill())
    }

    fn place(&self, size: [usize; 2], whole: [usize; 2], is_random: bool, random: &mut Mt) -> Rect {
        let start = |room: usize| if is_random { random.below(room + 1) } else { room / 2 };
        let [top, left] = [whole[0] - size[0], whole[1] - size[1]].map(start);
        Rect { top, left, size }
    }

    /// The rectangle to resize to the output's size, if the parameters ask for one and one is found.
    fn rect_to_resize(&self, whole: [usize; 2], random: &mut Mt) -> Result<Option<Rect>> {
        let (by, [least, most]) = (&self.by, self.aspect_ratios);
        if by.max_crop_size > 0 {
            let (least, most) = (by.min_crop_size as usize, by.max_crop_size as usize);
            ensure!(most <= whole[0].min(whole[1]), "max_crop_size is {most}, but the image's sides are {whole:?}");
            return Ok(Some(self.place([least + random.below(most - least + 1); 2], whole, by.rand_crop, random)));
        }
        if !by.random_resized_crop || [by.min_random_area, by.max_random_area, least, most] == [1.0; 4] {
            return Ok(None);
        }
        Ok((0..CROP_ATTEMPTS).find_map(|_| {
            let area = (whole[0] * whole[1]) as f32 * random.between(by.min_random_area, by.max_random_area);
            let ratio = random.between(least, most).powi(if random.chance(0.5) { 1 } else { -1 });
            let size = [area / ratio, area * ratio].map(|square| square.sqrt().round() as usize);
            (0..2).all(|axis| (1..=whole[axis]).contains(&size[axis])).then(|| self.place(size, whole, true, random))
        }))
    }

    /// Crops the image as it would be at `whole`, to which it is resized only where it is kept.
    fn crop(&self, mut image: Image, mut whole: [usize; 2], random: &mut Mt) -> Result<Picture> {
        let (scaling, size) = (&self.scaling, self.size);
        if let Some(rect) = self.rect_to_resize(whole, random)? {
            let (image, rect) = match image.size == whole {
                true => (image, rect),
                false => (scaling.part(image.region(), whole, rect, random)?, Rect::whole(rect.size)),
            };
            return scaling.part(image.region().crop(rect), size, Rect::whole(size), random).map(Picture::from);
        }
        for axis in [0, 1] {
            if whole[axis] < size[axis] {
                image = scaling.whole(image, whole, random)?;
                whole[1 - axis] = (size[axis] as f32 / whole[axis] as f32 * whole[1 - axis] as f32) as usize;
                whole[axis] = size[axis];
            }
        }
        Image::check_size(whole)?;
        let rect = self.place(size, whole, self.by.rand_crop, random);
        match image.size == whole {
            true => Ok(Picture { image, rect }),
            false => scaling.part(image.region(), whole, rect, random).map(Picture::from),
        }
    }

    fn colour_steps(&self, random: &mut Mt) -> Vec<Adjustment> {
        let by = &self.by;
        let mut steps = Adjustment::jitter(random, [by.brightness, by.contrast, by.saturation, 0.0]);
        let limits = [by.random_h, by.random_l, by.random_s];
        if limits != [0; 3] {
            // A sum of two draws makes the extremes rarer.
            let shift = |limit: i32| ((random.within(0.2) + random.within(0.8)) * limit as f32).trunc();
            steps.push(Adjustment::Shift(limits.map(shift)));
        }
        if by.pca_noise > 0.0 {
            steps.push(Adjustment::random_lighting(random, by.pca_noise));
        }
        steps
    }

    /// As [`crop`](Self::crop), for a canvas that is large enough. Only what is kept of it is drawn.
    fn crop_warped(&self, warp: &Warp, random: &mut Mt) -> Result<Picture> {
        let size = self.size;
        match self.rect_to_resize(warp.size, random)? {
            Some(rect) => self.scaling.part(warp.part(rect)?.region(), size, Rect::whole(size), random),
            None => warp.part(self.place(size, warp.size, self.by.rand_crop, random)),
        }
        .map(Picture::from)
    }

    fn change_geometry(&self, mut image: Image, random: &mut Mt) -> Result<Picture> {
        let (mut whole, pad) = (self.scaling.first_size(image.size), self.by.pad.max(0) as usize);
        Image::check_size(whole)?;
        if self.warps() {
            let source = self.scaling.whole(image, whole, random)?;
            let warp = self.warp(&source, random)?;
            whole = warp.size;
            if pad == 0 && whole[0] >= self.size[0] && whole[1] >= self.size[1] {
                return self.crop_warped(&warp, random);
            }
            image = warp.part(Rect::whole(whole))?;
        }
        if pad > 0 {
            let place = Rect { top: pad, left: pad, size: whole.map(|len| len + 2 * pad) };
            image = self.scaling.whole(image, whole, random)?.framed(place, self.scaling.fill())?;
            whole = image.size;
        }
        self.crop(image, whole, random)
    }
}

impl Augment for Classification {
    fn apply(&self, image: Image, _: &mut Vec<f32>, random: &mut Mt) -> Result<Picture> {
        let (picture, steps) = (self.change_geometry(image, random)?, self.colour_steps(random));
        if steps.is_empty() { Ok(picture) } else { colour::adjusted(picture.region(), &steps).map(Picture::from) }
    }
}
