//! Upright boxes, whose bins are the crossings of rows and columns.

use std::ops::Range;

use mxide_graph::prelude::*;

use super::Pooling;
use crate::blend::interpolate;
use crate::images;

/// The most samples that a side of a bin may take, which keeps a wild box from running for hours.
const MOST_SAMPLES: f64 = 65536.0;

/// How a box is divided into bins, and how a bin's value is made from pixels.
pub trait Binning: Send + Sync + 'static {
    /// See [`Pooling::IS_LINEAR`].
    const IS_LINEAR: bool = true;
    /// See [`Pooling::PADS_PAST_THE_BATCH`].
    const PADS_PAST_THE_BATCH: bool = false;
    /// What a bin covers along one axis.
    type Side: Send + Sync;

    /// The rows and columns of bins.
    fn size(&self) -> Result<[usize; 2]>;

    /// The rows and columns of the parts of a box that have input channels of their own.
    fn groups(&self) -> Result<[usize; 2]> {
        Ok([1, 1])
    }

    /// The number of output channels, if a parameter gives it.
    fn channels(&self) -> Option<i32> {
        None
    }

    /// Divides a box's extent along an axis of `len` pixels into `count` bins.
    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Self::Side>>;

    /// Gives each pixel that the bin's value is a weighted sum of, and its weight.
    fn terms<T: Float>(sides: [&Self::Side; 2], plane: &[T], width: usize, take: impl FnMut(usize, T));

    /// See [`Pooling::alignment`].
    fn alignment(&self) -> Option<Alignment> {
        None
    }
}

#[derive(Clone)]
pub struct Upright<B>(pub B);

impl<B: Binning> Upright<B> {
    /// How many input channels feed one of the output.
    pub fn group_len(&self) -> Result<usize> {
        let [down, across] = self.0.groups()?;
        Ok(down.saturating_mul(across))
    }
}

impl<B: Binning> Pooling for Upright<B> {
    const COLUMNS: usize = 5;
    const IS_LINEAR: bool = B::IS_LINEAR;
    const PADS_PAST_THE_BATCH: bool = B::PADS_PAST_THE_BATCH;
    /// The rows and the columns of bins, each with its part of the distance to a bin's own channel.
    type Plan = [Vec<(usize, B::Side)>; 2];

    fn output(&self, channels: usize) -> Result<[usize; 3]> {
        let ([height, width], group) = (self.0.size()?, self.group_len()?);
        if let Some(asked) = self.0.channels() {
            let asked = images::positive("output_dim", asked)?;
            let are_enough = channels >= asked.saturating_mul(group);
            ensure!(are_enough, "{channels} channels are not output_dim ({asked}) for each of {group} bins");
            return Ok([asked, height, width]);
        }
        if channels == UNKNOWN {
            return Ok([UNKNOWN, height, width]);
        }
        ensure!(channels.is_multiple_of(group), "{channels} channels cannot be shared by {group} bins");
        Ok([channels / group, height, width])
    }

    fn plan<T: Float>(&self, edges: &[T], [height, width]: [usize; 2]) -> Result<Self::Plan> {
        let (size, groups) = (self.0.size()?, self.0.groups()?);
        let along = |axis: usize, len, step: usize| -> Result<_> {
            let sides = self.0.sides(edges[1 - axis], edges[3 - axis], size[axis], len)?;
            (0..).map(|bin| bin * groups[axis] / size[axis] * step).zip(sides).try_vec()
        };
        Ok([along(0, height, groups[1] * height * width)?, along(1, width, height * width)?])
    }

    #[inline(always)]
    fn terms<T: Float>(
        [rows, columns]: &Self::Plan,
        planes: &[T],
        width: usize,
        mut take: impl FnMut(usize, usize, T),
    ) {
        let bins = rows.iter().flat_map(|row| columns.iter().map(move |column| (row, column)));
        for (bin, (row, column)) in bins.enumerate() {
            let start = row.0 + column.0;
            B::terms([&row.1, &column.1], &planes[start..], width, |pixel, weight| take(bin, start + pixel, weight));
        }
    }

    fn alignment(&self) -> Option<Alignment> {
        self.0.alignment()
    }
}

params! {
    pub struct RoiPooling {
        /// The number of rows and columns of bins.
        pooled_size: Dims,
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
    }
}

impl Binning for RoiPooling {
    const IS_LINEAR: bool = false;
    const PADS_PAST_THE_BATCH: bool = true;
    type Side = Range<usize>;

    fn size(&self) -> Result<[usize; 2]> {
        images::pair("pooled_size", &self.pooled_size, 1)
    }

    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Range<usize>>> {
        let [start, end] = [start, end].map(|edge| (edge * self.spatial_scale.cast()).round());
        let size = (end - start + T::ONE).max(T::ONE) / T::of_i64(count as i64);
        let pixel = |offset: T| ((start + offset).as_i64().max(0) as usize).min(len);
        let edge = |bin: usize| T::of_i64(bin as i64) * size;
        (0..count).map(|bin| pixel(edge(bin).floor())..pixel(edge(bin + 1).ceil())).try_vec()
    }

    fn terms<T: Float>([rows, columns]: [&Range<usize>; 2], plane: &[T], width: usize, mut take: impl FnMut(usize, T)) {
        let pixels = rows.clone().flat_map(|row| row * width + columns.start..row * width + columns.end);
        let beats = |pixel: usize, peak: usize| plane[pixel] > plane[peak] || plane[pixel].is_nan();
        if let Some(peak) = pixels.reduce(|peak, pixel| if beats(pixel, peak) { pixel } else { peak }) {
            take(peak, T::ONE);
        }
    }
}

params! {
    pub struct RoiAlign {
        /// The number of rows and columns of bins.
        pooled_size: Dims,
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
        /// The number of samples along each side of a bin; about one for each pixel unless it is positive.
        sample_ratio: i32 = -1,
        /// Give each bin its own input channels, so that the output has that many times fewer.
        position_sensitive: bool = false,
        /// Take a pixel's centre to be at a half, and let boxes be smaller than a pixel.
        aligned: bool = false,
    }
}

impl Binning for RoiAlign {
    /// Pixels and their weights. The samples form a grid, so their mean separates into the two axes.
    type Side = Vec<(usize, f64)>;

    fn size(&self) -> Result<[usize; 2]> {
        images::pair("pooled_size", &self.pooled_size, 1)
    }

    fn groups(&self) -> Result<[usize; 2]> {
        if self.position_sensitive { self.size() } else { Ok([1, 1]) }
    }

    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Self::Side>> {
        let shift = T::of_f64(if self.aligned { 0.5 } else { 0.0 });
        let [first, last] = [start, end].map(|edge| edge * self.spatial_scale.cast() - shift);
        ensure!(!self.aligned || last >= first, "a box runs backwards, from {start} to {end}");
        let extent = if self.aligned { last - first } else { (last - first).max(T::ONE) };
        let size = (extent / T::of_i64(count as i64)).as_f64();
        let samples = if self.sample_ratio > 0 { self.sample_ratio.into() } else { size.ceil().max(1.0) };
        ensure!(samples <= MOST_SAMPLES, "a box from {start} to {end} would take {samples} samples across a bin");
        let side = |bin: usize| {
            let mut weights = Self::Side::new();
            let place = |sample| first.as_f64() + size * (bin as f64 + (f64::from(sample) + 0.5) / samples);
            for place in (0..samples as u32).map(place).filter(|place| len > 0 && (-1.0..=len as f64).contains(place)) {
                weights.make_room(2)?;
                interpolate(place, len, |pixel, weight| {
                    match weights.iter_mut().rev().take(2).find(|x| x.0 == pixel) {
                        Some((_, total)) => *total += weight / samples,
                        None => weights.push((pixel, weight / samples)),
                    }
                });
            }
            Ok(weights)
        };
        (0..count).map(side).try_values()
    }

    #[inline(always)]
    fn terms<T: Float>([rows, columns]: [&Self::Side; 2], _: &[T], width: usize, mut take: impl FnMut(usize, T)) {
        for &(row, down) in rows {
            columns.iter().for_each(|&(column, across)| take(row * width + column, T::of_f64(down * across)));
        }
    }

    fn alignment(&self) -> Option<Alignment> {
        Some(Alignment {
            scale: self.spatial_scale.into(),
            samples: usize::try_from(self.sample_ratio).unwrap_or(0),
            most_samples: MOST_SAMPLES,
            is_position_sensitive: self.position_sensitive,
            is_aligned: self.aligned,
        })
    }
}

params! {
    pub struct SensitivePooling {
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
        /// The number of output channels.
        output_dim: i32,
        /// The number of rows, and of columns, of bins.
        pooled_size: i32,
        /// The number of rows, and of columns, of the parts that have their own channels; pooled_size if it is 0.
        group_size: i32 = 0,
    }
}

/// Where a box starts in the data, and its length. Its edges are whole pixels of the image that belong to it.
pub fn whole_pixels<T: Float>(start: T, end: T, spatial_scale: f32) -> (T, T) {
    let [first, last] = [start.round(), end.round() + T::ONE].map(|edge| edge * spatial_scale.cast());
    (first, (last - first).max(T::of_f64(0.1)))
}

impl Binning for SensitivePooling {
    type Side = Range<usize>;

    fn size(&self) -> Result<[usize; 2]> {
        Ok([images::positive("pooled_size", self.pooled_size)?; 2])
    }

    fn groups(&self) -> Result<[usize; 2]> {
        if self.group_size == 0 { self.size() } else { Ok([images::positive("group_size", self.group_size)?; 2]) }
    }

    fn channels(&self) -> Option<i32> {
        Some(self.output_dim)
    }

    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Range<usize>>> {
        let (first, extent) = whole_pixels(start, end, self.spatial_scale);
        let edge = |bin: usize| T::of_i64(bin as i64) * (extent / T::of_i64(count as i64)) + first;
        let pixel = |edge: T| (edge.as_i64().max(0) as usize).min(len);
        (0..count).map(|bin| pixel(edge(bin).floor())..pixel(edge(bin + 1).ceil())).try_vec()
    }

    fn terms<T: Float>([rows, columns]: [&Range<usize>; 2], _: &[T], width: usize, mut take: impl FnMut(usize, T)) {
        let weight = T::of_i64((rows.len() * columns.len()) as i64).recip();
        rows.clone().for_each(|row| columns.clone().for_each(|column| take(row * width + column, weight)));
    }
}
