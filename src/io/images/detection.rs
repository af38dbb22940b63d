//! Augments images together with the boxes of their objects.

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::colour::{self, Adjustment};
use mxide_ops_image::{Draws, Image, Rect};

use super::boxes::{Frame, Objects};
use super::scaling::Scaling;
use super::{Augment, Picture};
use crate::settings;

/// Padding by less than this factor is skipped.
const LEAST_PAD_SCALE: f32 = 1.05;

choice! {
    pub enum Emit { Centre = "center", Overlap = "overlap" }
}

choice! {
    pub enum Fitting { Fit = "fit", Force = "force", Shrink = "shrink" }
}

params! {
    pub struct Augmenting {
        /// The chance of a random crop.
        rand_crop_prob: f32 = 0.0,
        /// Each sampler's least side, as a fraction of the image's.
        min_crop_scales: Tuple<f32> = Tuple(vec![0.0]),
        /// Each sampler's greatest side.
        max_crop_scales: Tuple<f32> = Tuple(vec![1.0]),
        /// Each sampler's least aspect ratio.
        min_crop_aspect_ratios: Tuple<f32> = Tuple(vec![1.0]),
        /// Each sampler's greatest aspect ratio.
        max_crop_aspect_ratios: Tuple<f32> = Tuple(vec![1.0]),
        /// Each sampler's least intersection over union with some object.
        min_crop_overlaps: Tuple<f32> = Tuple(vec![0.0]),
        /// Each sampler's greatest intersection over union with that object.
        max_crop_overlaps: Tuple<f32> = Tuple(vec![1.0]),
        /// The least fraction of a crop that the object covers.
        min_crop_sample_coverages: Tuple<f32> = Tuple(vec![0.0]),
        /// The greatest fraction of a crop that the object covers.
        max_crop_sample_coverages: Tuple<f32> = Tuple(vec![1.0]),
        /// The least fraction of the object that a crop covers.
        min_crop_object_coverages: Tuple<f32> = Tuple(vec![0.0]),
        /// The greatest fraction of the object that a crop covers.
        max_crop_object_coverages: Tuple<f32> = Tuple(vec![1.0]),
        /// The number of samplers, which are tried in a random order.
        num_crop_sampler: i32 = 1,
        /// Keep the objects whose centre is in the crop, or those that overlap it enough.
        crop_emit_mode: Emit = Emit::Centre,
        /// The fraction of an object that counts as enough.
        emit_overlap_thresh: f32 = 0.3,
        /// How many crops each sampler tries.
        max_crop_trials: Dims = Dims(vec![25]),
        /// The chance of padding.
        rand_pad_prob: f32 = 0.0,
        /// The greatest factor that padding grows a side by.
        max_pad_scale: f32 = 1.0,
        /// The most to shift the hue by, of 180.
        max_random_hue: i32 = 0,
        /// The chance of shifting the hue.
        random_hue_prob: f32 = 0.0,
        /// The most to shift the saturation by, of 255.
        max_random_saturation: i32 = 0,
        /// The chance of shifting the saturation.
        random_saturation_prob: f32 = 0.0,
        /// The most to shift the lightness by, of 255.
        max_random_illumination: i32 = 0,
        /// The chance of shifting the lightness.
        random_illumination_prob: f32 = 0.0,
        /// How far from 1 a random factor for all values may be.
        max_random_contrast: f32 = 0.0,
        /// The chance of applying that factor.
        random_contrast_prob: f32 = 0.0,
        /// The chance of mirroring.
        rand_mirror_prob: f32 = 0.0,
        /// Stretch to data_shape (force), or keep the proportions and scale to fit it (fit), only if larger (shrink).
        resize_mode: Fitting = Fitting::Force,
    }
}

/// One way of drawing crops. Each pair is a least and a greatest value.
struct Sampler {
    scales: [f32; 2],
    aspect_ratios: [f32; 2],
    /// For the intersection as a fraction of the union, of the crop and of the object.
    overlaps: [[f32; 2]; 3],
    trials: i64,
}

impl Sampler {
    fn new(by: &Augmenting, index: usize) -> Result<Self> {
        fn pick<T: Copy>(name: &str, values: &[T], index: usize, count: i32) -> Result<T> {
            let len = values.len();
            ensure!(len == 1 || len == count as usize, "{name} has {len} values, but num_crop_sampler is {count}");
            Ok(values[index % len])
        }
        let range = |name: &str, least: &Tuple<f32>, most: &Tuple<f32>| {
            let end = |end, values| pick(&format!("{end}_crop_{name}"), values, index, by.num_crop_sampler);
            let range = [end("min", &least.0)?, end("max", &most.0)?];
            ensure!(range.is_sorted(), "min_ and max_crop_{name} must ascend: {range:?}");
            Ok::<_, mxide_tensor::Error>(range)
        };
        let scales = range("scales", &by.min_crop_scales, &by.max_crop_scales)?;
        ensure!(scales[0] >= 0.0 && scales[1] <= 1.0, "min_ and max_crop_scales must lie from 0 to 1: {scales:?}");
        let aspect_ratios = range("aspect_ratios", &by.min_crop_aspect_ratios, &by.max_crop_aspect_ratios)?;
        ensure!(aspect_ratios[0] >= 0.0, "min_crop_aspect_ratios may not be negative, but has {}", aspect_ratios[0]);
        Ok(Self {
            scales,
            aspect_ratios,
            overlaps: [
                range("overlaps", &by.min_crop_overlaps, &by.max_crop_overlaps)?,
                range("sample_coverages", &by.min_crop_sample_coverages, &by.max_crop_sample_coverages)?,
                range("object_coverages", &by.min_crop_object_coverages, &by.max_crop_object_coverages)?,
            ],
            trials: pick("max_crop_trials", &by.max_crop_trials.0, index, by.num_crop_sampler)?,
        })
    }

    fn draw(&self, [height, width]: [usize; 2], random: &mut Mt) -> Frame {
        let scale = random.between(self.scales[0], self.scales[1]).max(1e-6);
        let [least, most] = self.aspect_ratios.map(|ratio| ratio * height as f32 / width as f32);
        let stretch = random.between(least.max(scale.powi(2)), most.min(scale.powi(-2))).sqrt();
        let extents = [scale * stretch, scale / stretch].map(|extent| extent.min(1.0));
        Frame::at(extents.map(|extent| random.between(0.0, 1.0 - extent)), extents)
    }

    fn accepts(&self, crop: Frame, object: Frame) -> bool {
        let shared = crop.shared_area(object);
        let mut wholes =
            [crop.area() + object.area() - shared, crop.area(), object.area()].into_iter().zip(self.overlaps);
        wholes.all(|(whole, [least, most])| (least..=most).contains(&(shared / whole).min(1.0)))
    }
}

pub struct Detection {
    by: Augmenting,
    scaling: Scaling,
    size: [usize; 2],
    samplers: Vec<Sampler>,
}

impl Detection {
    pub fn new(attrs: &Attrs, size: [usize; 2]) -> Result<Self> {
        let (by, scaling) = (settings::parse::<Augmenting>(attrs)?, settings::parse::<Scaling>(attrs)?.checked()?);
        let samplers = (0..by.num_crop_sampler).map(|index| Sampler::new(&by, index as usize)).try_values()?;
        Ok(Self { by, scaling, size, samplers })
    }

    fn recolour(&self, image: Image, random: &mut Mt) -> Result<Image> {
        let by = &self.by;
        let mut draw = |limit: f32, chance: f32| if random.chance(chance) { random.within(limit) } else { 0.0 };
        let shifts = [
            draw(by.max_random_hue as f32, by.random_hue_prob).trunc(),
            draw(by.max_random_illumination as f32, by.random_illumination_prob).trunc(),
            draw(by.max_random_saturation as f32, by.random_saturation_prob).trunc(),
        ];
        let gain = draw(by.max_random_contrast, by.random_contrast_prob);
        let shift = (shifts != [0.0; 3]).then_some(Adjustment::Shift(shifts));
        let steps: Vec<_> =
            shift.into_iter().chain((gain != 0.0).then_some(Adjustment::Brightness(1.0 + gain))).collect();
        if steps.is_empty() { Ok(image) } else { colour::adjusted(image.region(), &steps) }
    }

    fn pad(&self, image: Image, objects: &mut Objects, random: &mut Mt) -> Result<Image> {
        let scale = random.between(1.0, self.by.max_pad_scale);
        if !random.chance(self.by.rand_pad_prob) || scale < LEAST_PAD_SCALE {
            return Ok(image);
        }
        let size = image.size.map(|len| ((len as f32 * scale) as usize).max(len));
        Image::check_size(size)?;
        let [top, left] = [0, 1].map(|axis| random.below(size[axis] - image.size[axis] + 1));
        let fractions = |[y, x]: [usize; 2]| [x as f32 / image.size[1] as f32, y as f32 / image.size[0] as f32];
        let canvas = Frame::at(fractions([top, left]).map(|margin| -margin), fractions(size));
        objects.update(|frame| Some(frame.seen_from(canvas)));
        image.framed(Rect { top, left, size }, self.scaling.fill())
    }

    fn keeps(&self, crop: Frame, object: Frame) -> bool {
        match self.by.crop_emit_mode {
            Emit::Centre => crop.holds_centre_of(object),
            Emit::Overlap => crop.shared_area(object) / object.area() > self.by.emit_overlap_thresh,
        }
    }

    /// The first crop that suits its sampler and keeps an object, if there are any to keep.
    fn crop(&self, whole: [usize; 2], objects: &mut Objects, random: &mut Mt) -> Result<Option<Rect>> {
        if !random.chance(self.by.rand_crop_prob) {
            return Ok(None);
        }
        let mut samplers = self.samplers.iter().try_vec()?;
        random.shuffle(&mut samplers);
        let crop = samplers.into_iter().find_map(|sampler| {
            (0..sampler.trials).map(|_| sampler.draw(whole, random)).find(|&crop| {
                let suits = objects.frames().any(|object| sampler.accepts(crop, object));
                objects.frames().next().is_none() || suits && objects.frames().any(|object| self.keeps(crop, object))
            })
        });
        let Some(crop) = crop else { return Ok(None) };
        objects.update(|object| self.keeps(crop, object).then(|| object.seen_from(crop)));
        let [(top, height), (left, width)] = [(1, whole[0]), (0, whole[1])].map(|(axis, len)| {
            let start = ((crop.0[axis] * len as f32) as usize).min(len - 1);
            (start, ((crop.extent(axis) * len as f32) as usize).clamp(1, len - start))
        });
        Ok(Some(Rect { top, left, size: [height, width] }))
    }

    fn final_size(&self, size: [usize; 2]) -> [usize; 2] {
        let factor = (self.size[0] as f32 / size[0] as f32).min(self.size[1] as f32 / size[1] as f32);
        match self.by.resize_mode {
            Fitting::Force => self.size,
            Fitting::Shrink if factor >= 1.0 => size,
            _ => [0, 1].map(|axis| ((size[axis] as f32 * factor) as usize).clamp(1, self.size[axis])),
        }
    }
}

impl Augment for Detection {
    fn apply(&self, image: Image, label: &mut Vec<f32>, random: &mut Mt) -> Result<Picture> {
        let (mut objects, first_size) = (Objects::parse(label)?, self.scaling.first_size(image.size));
        let mut image = self.recolour(self.scaling.whole(image, first_size, random)?, random)?;
        if random.chance(self.by.rand_mirror_prob) {
            objects.update(|frame| Some(frame.mirrored()));
            image.mirror();
        }
        let image = self.pad(image, &mut objects, random)?;
        let rect = self.crop(image.size, &mut objects, random)?.unwrap_or(Rect::whole(image.size));
        let size = self.final_size(rect.size);
        *label = objects.into_label()?;
        self.scaling.part(image.region().crop(rect), size, Rect::whole(size), random).map(Picture::from)
    }
}
