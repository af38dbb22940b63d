//! Pooling regions of interest, each given as (image, left, top, right, bottom), to a fixed size.

use std::ops::Range;

use mxide_graph::prelude::*;

use crate::blend::interpolate;
use crate::images;

/// The most samples that a side of a bin may take, which keeps a wild box from running for hours.
const MOST_SAMPLES: f64 = 65536.0;

/// How a region is divided into bins, and how a bin's value is made from pixels.
trait Binning: Send + Sync + 'static {
    /// What a bin covers along one axis.
    type Side: Sync;

    fn pooled_size(&self) -> &Dims;

    /// Whether each bin has input channels of its own.
    fn is_position_sensitive(&self) -> bool {
        false
    }

    /// Divides a box's extent along an axis of `len` pixels into `count` bins.
    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Self::Side>>;

    /// Gives each pixel that the bin's value is a weighted sum of, and its weight.
    fn terms<T: Float>(sides: [&Self::Side; 2], plane: &[T], width: usize, take: impl FnMut(usize, T));
}

params! {
    struct RoiPooling {
        /// The number of rows and columns of bins.
        pooled_size: Dims,
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
    }
}

impl Binning for RoiPooling {
    type Side = Range<usize>;

    fn pooled_size(&self) -> &Dims {
        &self.pooled_size
    }

    fn sides<T: Float>(&self, start: T, end: T, count: usize, len: usize) -> Result<Vec<Range<usize>>> {
        let [start, end] = [start, end].map(|edge| (edge * self.spatial_scale.cast()).round());
        let size = (end - start + T::ONE).max(T::ONE) / T::of_i64(count as i64);
        let pixel = |offset: T| ((start + offset).as_i64().max(0) as usize).min(len);
        let edge = |bin: usize| T::of_i64(bin as i64) * size;
        Ok((0..count).map(|bin| pixel(edge(bin).floor())..pixel(edge(bin + 1).ceil())).collect())
    }

    fn terms<T: Float>([rows, columns]: [&Range<usize>; 2], plane: &[T], width: usize, mut take: impl FnMut(usize, T)) {
        let pixels = rows.clone().flat_map(|row| row * width + columns.start..row * width + columns.end);
        if let Some(peak) = pixels.reduce(|peak, pixel| if plane[pixel] > plane[peak] { pixel } else { peak }) {
            take(peak, T::ONE);
        }
    }
}

params! {
    struct RoiAlign {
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

    fn pooled_size(&self) -> &Dims {
        &self.pooled_size
    }

    fn is_position_sensitive(&self) -> bool {
        self.position_sensitive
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
                interpolate(place, len, |pixel, weight| {
                    match weights.iter_mut().rev().take(2).find(|x| x.0 == pixel) {
                        Some((_, total)) => *total += weight / samples,
                        None => weights.push((pixel, weight / samples)),
                    }
                });
            }
            weights
        };
        Ok((0..count).map(side).collect())
    }

    fn terms<T: Float>([rows, columns]: [&Self::Side; 2], _: &[T], width: usize, mut take: impl FnMut(usize, T)) {
        for &(row, down) in rows {
            columns.iter().for_each(|&(column, across)| take(row * width + column, T::of_f64(down * across)));
        }
    }
}

struct Region<S> {
    image: usize,
    rows: Vec<S>,
    columns: Vec<S>,
}

struct Pooled<B>(B);

impl<B: Binning> Pooled<B> {
    fn size(&self) -> Result<[usize; 2]> {
        images::pair("pooled_size", self.0.pooled_size(), 1)
    }

    /// How many input channels feed one output channel.
    fn group(&self, bins: usize) -> usize {
        if self.0.is_position_sensitive() { bins } else { 1 }
    }

    /// The regions, with none for a row whose negative image marks it as padding.
    fn regions<T: Float>(&self, inputs: &[Tensor]) -> Result<Vec<Option<Region<B::Side>>>> {
        let (data, [height, width]) = (inputs[0].shape, self.size()?);
        let region = |roi @ &[image, left, top, right, bottom]: &[T; 5]| {
            let Ok(index) = usize::try_from(image.as_i64()) else { return Ok(None) };
            ensure!(roi.iter().all(|value| value.is_finite()), "the region {roi:?} is not finite");
            ensure!(index < data[0], "a region's image index {image} is out of range for a batch of {}", data[0]);
            let rows = self.0.sides(top, bottom, height, data[2])?;
            Ok(Some(Region { image: index, rows, columns: self.0.sides(left, right, width, data[3])? }))
        };
        inputs[1].cast::<T>()?.as_chunks().0.iter().map(region).collect()
    }

    /// Gives `(bin, pixel, weight)` for one output channel of a region. `planes` are the input channels that feed it.
    fn terms<T: Float>(
        &self,
        region: &Region<B::Side>,
        planes: &[T],
        data: &Shape,
        mut take: impl FnMut(usize, usize, T),
    ) {
        let stride = if self.0.is_position_sensitive() { data.size_of(2..) } else { 0 };
        let bins = region.rows.iter().flat_map(|row| region.columns.iter().map(move |column| [row, column]));
        for (bin, sides) in bins.enumerate() {
            B::terms(sides, &planes[bin * stride..], data[3], |pixel, weight| take(bin, bin * stride + pixel, weight));
        }
    }

    fn forward<T: Float>(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        let (regions, data) = (self.regions::<T>(inputs)?, inputs[0]);
        let (channels, bins) = (output.shape[1], output.shape.size_of(2..));
        let span = self.group(bins) * data.shape.size_of(2..);
        parallel::for_each_row(output.data::<T>(), bins, 16 * bins, |index, output| {
            output.fill(T::ZERO);
            let Some(region) = &regions[index / channels] else { return };
            let planes = &data.data::<T>()[(region.image * channels + index % channels) * span..];
            self.terms(region, planes, data.shape, |bin, pixel, weight| output[bin] += weight * planes[pixel]);
        });
        Ok(())
    }

    fn data_gradient<T: Float>(&self, inputs: &[Tensor], dy: Tensor, gradient: &mut [T]) -> Result<()> {
        let (regions, data) = (self.regions::<T>(inputs)?, inputs[0]);
        let (channels, bins) = (dy.shape[1], dy.shape.size_of(2..));
        let span = self.group(bins) * data.shape.size_of(2..);
        parallel::for_each_row(gradient, span, span + 16 * bins * regions.len(), |index, gradient| {
            gradient.fill(T::ZERO);
            let planes = &data.data::<T>()[index * span..];
            for (region, dy) in regions.iter().zip(dy.data::<T>().chunks(channels * bins)) {
                let Some(region) = region.as_ref().filter(|region| region.image == index / channels) else { continue };
                let dy = &dy[index % channels * bins..];
                self.terms(region, planes, data.shape, |bin, pixel, weight| gradient[pixel] += weight * dy[bin]);
            }
        });
        Ok(())
    }
}

impl<B: Binning> Operator for Pooled<B> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [height, width] = self.size()?;
        shapes.set_input(1, [UNKNOWN, 5])?;
        let Some((data, rois)) = images::input(shapes, 0)?.zip(shapes.partial_input(1)) else { return Ok(()) };
        let (channels, group) = (data[1], self.group(height.saturating_mul(width)));
        ensure!(channels == UNKNOWN || channels % group == 0, "{channels} channels cannot be shared by {group} bins");
        shapes.set_output(0, [rois[0], if channels == UNKNOWN { UNKNOWN } else { channels / group }, height, width])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        images::dtypes_of_first(dtypes)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(inputs, &mut outputs[0]))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(&[0], &[0, 1], &[])
    }

    fn backward(&self, _: &Context, saved: &Saved, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        with_float!(gradient.dtype, T => self.data_gradient::<T>(&saved.inputs, saved.grads[0], gradient.data()))
    }
}

pub fn operators() -> Vec<OpDef> {
    const INPUTS: &[&str] = &["data", "rois"];
    let pooling = "Divides each region (image, left, top, right, bottom) into bins, and takes each bin's maximum.";
    let align = "Divides each region (image, left, top, right, bottom) into bins, and averages samples in each.";
    vec![
        OpDef::new("ROIPooling _npx_roi_pooling", pooling, INPUTS, Pooled::<RoiPooling>),
        OpDef::new("_contrib_ROIAlign", align, INPUTS, Pooled::<RoiAlign>),
    ]
}
