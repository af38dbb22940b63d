//! Position-sensitive pooling of regions whose bins move.

use mxide_graph::prelude::*;

use super::Tap;
use crate::images::{self, positive};
use crate::leading_channels::LeadingChannels;
use crate::regions::{Plans, by_image, plans, whole_pixels};

/// The most samples along a side of a bin, which bounds the time and memory that a region takes.
const MOST_SAMPLES: i32 = 1024;

params! {
    struct Pooling {
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
        /// The number of output channels.
        output_dim: i32,
        /// The number of rows, and of columns, of the parts that have their own channels.
        group_size: i32,
        /// The number of rows, and of columns, of bins.
        pooled_size: i32,
        /// The number of rows, and of columns, of the parts that move apart; pooled_size if it is 0.
        part_size: i32 = 0,
        /// The number of samples along each side of a bin.
        sample_per_part: i32 = 1,
        /// The factor from trans to shares of the region's width and height.
        trans_std: f32 = 0.0,
        /// Leave out trans, so that no bin moves.
        no_trans: bool = false,
    }
}

/// One bin of one class of a region. Its samples form a grid, so their mean separates into the two axes.
struct Bin<T> {
    /// Where its channel starts among those that feed an output channel.
    start: usize,
    /// The place of its horizontal shift among the region's.
    shift: usize,
    rows: Vec<Tap<T>>,
    columns: Vec<Tap<T>>,
}

impl<T: Float> Bin<T> {
    #[inline(always)]
    fn for_each_pixel(&self, width: usize, mut take: impl FnMut(usize, &Tap<T>, &Tap<T>)) {
        for row in &self.rows {
            self.columns.iter().for_each(|column| take(self.start + row.pixel * width + column.pixel, row, column));
        }
    }
}

/// The numbers that relate the arrays.
struct Sizes {
    channels: usize,
    bins: usize,
    /// The elements of data that feed one output channel.
    span: usize,
    width: usize,
}

impl Sizes {
    fn new(data: &Shape, output: &Shape) -> Self {
        Self { channels: output[1], bins: output.size_of(2..), span: data.size_of(1..) / output[1], width: data[3] }
    }

    fn bins_of<'a, T>(&self, bins: &'a [Bin<T>], channel: usize) -> &'a [Bin<T>] {
        let class = channel / (self.channels / (bins.len() / self.bins));
        &bins[class * self.bins..][..self.bins]
    }
}

impl Pooling {
    fn parts(&self) -> i32 {
        if self.part_size == 0 { self.pooled_size } else { self.part_size }
    }

    /// The taps of one side of a bin, with slopes by its shift.
    fn side<T: Float>(&self, (first, extent): (T, T), bin: usize, shift: T, len: usize) -> Result<Vec<Tap<T>>> {
        let (half, size, gain) = (T::of_f64(0.5), extent / self.pooled_size.cast(), extent * self.trans_std.cast());
        let start = T::of_i64(bin as i64) * size + (first - half) + shift * self.trans_std.cast() * extent;
        let places = (0..self.sample_per_part).map(|at| start + at.cast::<T>() * (size / self.sample_per_part.cast()));
        let places = places.filter(|&place| len > 0 && place >= -half && place <= T::of_i64(len as i64) - half);
        let (share, mut taps) = (T::of_i64(places.clone().count() as i64).recip(), Vec::<Tap<T>>::new());
        for Tap { pixel, weight, slope } in places.flat_map(|place| Tap::within(place, len)).flatten() {
            let (weight, slope) = (weight * share, slope * share * gain);
            match taps.iter_mut().rev().take(2).find(|tap| tap.pixel == pixel) {
                Some(tap) => (tap.weight, tap.slope) = (tap.weight + weight, tap.slope + slope),
                None => taps.try_push(Tap { pixel, weight, slope })?,
            }
        }
        Ok(taps)
    }

    /// Each region's bins, by class.
    fn plans<T: Float>(&self, inputs: &[Tensor]) -> Result<Plans<Vec<Bin<T>>>> {
        let [pooled, groups, parts] = [self.pooled_size, self.group_size, self.parts()].map(|count| count as usize);
        let (data, trans) = (inputs[0].shape, inputs.get(2).map(Tensor::cast::<T>).transpose()?);
        let classes = inputs.get(2).map_or(1, |trans| trans.shape[1] / 2);
        plans(data, inputs[1], false, |region, edges: &[T]| {
            let [across, down] = [0, 1].map(|axis| whole_pixels(edges[axis], edges[axis + 2], self.spatial_scale));
            let bin = |index: usize| {
                let (class, row, column) = (index / (pooled * pooled), index / pooled % pooled, index % pooled);
                let cell = |count: usize| row * count / pooled * count + column * count / pooled;
                let shift = 2 * class * parts * parts + cell(parts);
                let place = |axis: usize| (2 * region * classes + axis) * parts * parts + shift;
                let [right, lower] = [0, 1].map(|axis| trans.as_ref().map_or(T::ZERO, |trans| trans[place(axis)]));
                let rows = self.side(down, row, lower, data[2])?;
                let columns = self.side(across, column, right, data[3])?;
                Ok(Bin { start: cell(groups) * data.size_of(2..), shift, rows, columns })
            };
            (0..classes * pooled * pooled).map(bin).try_values()
        })
    }

    fn forward<T: Float>(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        let (plans, sizes) = (self.plans::<T>(inputs)?, Sizes::new(inputs[0].shape, output.shape));
        parallel::for_each_row(output.data::<T>(), sizes.bins, 16 * sizes.bins, |index, output| {
            output.fill(T::ZERO);
            let (Some((image, bins)), channel) = (&plans[index / sizes.channels], index % sizes.channels) else {
                return;
            };
            let planes = &inputs[0].data::<T>()[(image * sizes.channels + channel) * sizes.span..];
            for (sum, bin) in output.iter_mut().zip(sizes.bins_of(bins, channel)) {
                bin.for_each_pixel(sizes.width, |pixel, row, column| {
                    *sum += row.weight * column.weight * planes[pixel]
                });
            }
        });
        Ok(())
    }

    fn gradients<T: Float>(&self, inputs: &[Tensor], dy: Tensor, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let (plans, sizes) = (self.plans::<T>(inputs)?, Sizes::new(inputs[0].shape, dy.shape));
        let dy_of = |region: usize, channel: usize| &dy.data::<T>()[(region * sizes.channels + channel) * sizes.bins..];
        if let Some(gradient) = &mut gradients[0] {
            let (of_image, cost) = (by_image(&plans, inputs[0].shape[0])?, sizes.span + 16 * sizes.bins * plans.len());
            parallel::for_each_row(gradient.data::<T>(), sizes.span, cost, |index, gradient| {
                gradient.fill(T::ZERO);
                let channel = index % sizes.channels;
                for &(region, bins) in &of_image[index / sizes.channels] {
                    for (&dy, bin) in dy_of(region, channel).iter().zip(sizes.bins_of(bins, channel)) {
                        bin.for_each_pixel(sizes.width, |pixel, row, column| {
                            gradient[pixel] += row.weight * column.weight * dy
                        });
                    }
                }
            });
        }
        let Some(Some(gradient)) = gradients.get_mut(2) else { return Ok(()) };
        let (len, plane) = (gradient.shape.size_of(1..), gradient.shape.size_of(2..));
        parallel::for_each_row(gradient.data::<T>(), len, 16 * sizes.bins * sizes.channels, |region, gradient| {
            gradient.fill(T::ZERO);
            let Some((image, bins)) = &plans[region] else { return };
            for channel in 0..sizes.channels {
                let planes = &inputs[0].data::<T>()[(image * sizes.channels + channel) * sizes.span..];
                for (&dy, bin) in dy_of(region, channel).iter().zip(sizes.bins_of(bins, channel)) {
                    bin.for_each_pixel(sizes.width, |pixel, row, column| {
                        gradient[bin.shift] += row.weight * column.slope * planes[pixel] * dy;
                        gradient[bin.shift + plane] += row.slope * column.weight * planes[pixel] * dy;
                    });
                }
            }
        });
        Ok(())
    }
}

impl Signature for Pooling {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(if self.no_trans { 2 } else { 3 })
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (channels, pooled) = (positive("output_dim", self.output_dim)?, positive("pooled_size", self.pooled_size)?);
        let (groups, parts) = (positive("group_size", self.group_size)?, positive("part_size", self.parts())?);
        let samples = self.sample_per_part;
        ensure!(
            (1..=MOST_SAMPLES).contains(&samples),
            "sample_per_part must be from 1 to {MOST_SAMPLES}, not {samples}"
        );
        let Some(needed) = channels.checked_mul(groups * groups) else { bail!("group_size {groups} is too large") };
        shapes.set_input(0, Shape::unknown(4))?;
        let given = shapes.partial_input(0).map_or(UNKNOWN, |data| data[1]);
        ensure!(given >= needed, "the data has {given} channels, but output_dim and group_size need {needed}");
        shapes.set_input(1, [UNKNOWN, 5])?;
        let regions = shapes.partial_input(1).map_or(UNKNOWN, |rois| rois[0]);
        if !self.no_trans {
            shapes.set_input(2, [regions, UNKNOWN, parts, parts])?;
            if let Some(shifts) = shapes.input(2).map(|trans| trans[1]) {
                let fits = shifts.is_multiple_of(2) && channels.is_multiple_of(shifts / 2);
                ensure!(
                    fits,
                    "trans has {shifts} channels, which is not 2 for each of some classes that share {channels}"
                );
            }
        }
        shapes.set_output(0, [regions, channels, pooled, pooled])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        images::dtypes_of_first(dtypes)?;
        dtypes.same((0..dtypes.input_count()).step_by(2), [])
    }
}

impl Operator for Pooling {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0, 2], &[0, 1, 2], &[])
    }
}

impl Kernel for Pooling {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(inputs, &mut outputs[0]))
    }
}

impl BackwardKernel for Pooling {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        with_float!(saved.grads[0].dtype, T => self.gradients::<T>(&saved.inputs, saved.grads[0], gradients))
    }
}

pub fn def() -> OpDef {
    const NAME: &str = "_contrib_DeformablePSROIPooling";
    let about =
        "Divides each region (image, left, top, right, bottom) into bins, moves them, and averages their own channels.";
    OpDef::new(NAME, about, &["data", "rois", "trans"], |kernel: Pooling| LeadingChannels {
        name: NAME,
        kernel,
        per_output: |pooling| Ok(positive("group_size", pooling.group_size)?.pow(2)),
    })
}
