//! Pooling regions of interest to a fixed size. Each is a row that starts with the index of its image.

mod gpu;
mod rotated;
mod upright;

use mxide_graph::prelude::*;
pub use upright::whole_pixels;
use upright::{RoiAlign, RoiPooling, SensitivePooling, Upright};

use crate::images;
use crate::leading_channels::LeadingChannels;

/// The channels that share one walk through a region's terms.
const TOGETHER: usize = 8;

/// A way to make each bin of a region from a weighted sum of pixels.
pub trait Pooling: Send + Sync + 'static {
    /// The length of a region's row.
    const COLUMNS: usize;
    /// Whether the terms are the same for all channels, whatever they hold.
    const IS_LINEAR: bool = true;
    /// Whether a region whose image lies past the batch is padding too, rather than a mistake.
    const PADS_PAST_THE_BATCH: bool = false;
    /// What is worked out once for all the channels of a region.
    type Plan: Send + Sync;

    /// The channels, height and width that a region of data with so many channels becomes.
    fn output(&self, channels: usize) -> Result<[usize; 3]>;

    fn plan<T: Float>(&self, region: &[T], image_size: [usize; 2]) -> Result<Self::Plan>;

    /// Gives `(bin, pixel, weight)` for one output channel, bin by bin.
    /// `planes` start with the input channels that feed it.
    fn terms<T: Float>(plan: &Self::Plan, planes: &[T], width: usize, take: impl FnMut(usize, usize, T));

    /// How a GPU samples the regions, if it can.
    fn alignment(&self) -> Option<Alignment> {
        None
    }
}

/// Each region's image and plan, with none for a row whose negative image marks it as padding.
pub type Plans<P> = Vec<Option<(usize, P)>>;

pub fn plans<T: Float, P: Send>(
    data: &Shape,
    regions: Tensor,
    pads_past_the_batch: bool,
    plan: impl Fn(usize, &[T]) -> Result<P> + Sync,
) -> Result<Plans<P>> {
    let rows = regions.cast::<T>()?;
    let mut plans = (0..regions.shape[0]).map(|_| None).try_vec()?;
    let step = parallel::units_per_task(plans.len(), 1024);
    parallel::try_for_each(plans.chunks_mut(step).zip((0..).step_by(step)), |(plans, first)| {
        for (index, slot) in (first..).zip(plans) {
            let row = &rows[index * regions.shape[1]..][..regions.shape[1]];
            let Ok(image) = usize::try_from(row[0].as_i64()) else { continue };
            if pads_past_the_batch && image >= data[0] {
                continue;
            }
            ensure!(row.iter().all(|value| value.is_finite()), "the region {row:?} is not finite");
            ensure!(image < data[0], "a region's image index {} is out of range for a batch of {}", row[0], data[0]);
            *slot = Some((image, plan(index, &row[1..])?));
        }
        Ok(())
    })?;
    Ok(plans)
}

#[derive(Clone)]
struct Pooled<P>(P);

impl<P: Pooling> Pooled<P> {
    fn plans<T: Float>(&self, inputs: &[Tensor]) -> Result<Plans<P::Plan>> {
        let data = inputs[0].shape;
        plans(data, inputs[1], P::PADS_PAST_THE_BATCH, |_, region: &[T]| self.0.plan(region, [data[2], data[3]]))
    }

    fn forward<T: Float>(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        let (plans, data) = (self.plans::<T>(inputs)?, inputs[0]);
        let (channels, bins) = (output.shape[1], output.shape.size_of(2..));
        let span = data.shape.size_of(1..) / channels;
        let together = if P::IS_LINEAR && channels.is_multiple_of(TOGETHER) { TOGETHER } else { 1 };
        parallel::for_each_row(output.data::<T>(), together * bins, 16 * together * bins, |index, output| {
            output.fill(T::ZERO);
            let (region, channel) = (index * together / channels, index * together % channels);
            let Some((image, plan)) = &plans[region] else { return };
            let pool = if together == 1 { Self::pool::<T, 1> } else { Self::pool::<T, TOGETHER> };
            pool(plan, &data.data::<T>()[(image * channels + channel) * span..], [span, data.shape[3]], output);
        });
        Ok(())
    }

    /// Fills `N` channels of a region, whose inputs are `span` apart.
    fn pool<T: Float, const N: usize>(plan: &P::Plan, planes: &[T], [span, width]: [usize; 2], output: &mut [T]) {
        let bins = output.len() / N;
        let each: [&[T]; N] = std::array::from_fn(|channel| &planes[channel * span..][..span]);
        let mut store =
            |bin: usize, sums: [T; N]| (0..N).for_each(|channel| output[channel * bins + bin] = sums[channel]);
        // A bin's terms come together, so its sums can stay in registers.
        let (mut current, mut sums) = (0, [T::ZERO; N]);
        P::terms(
            plan,
            planes,
            width,
            #[inline(always)]
            |bin, pixel, weight| {
                if bin != current {
                    store(std::mem::replace(&mut current, bin), std::mem::replace(&mut sums, [T::ZERO; N]));
                }
                sums = std::array::from_fn(|channel| sums[channel] + weight * each[channel][pixel]);
            },
        );
        store(current, sums);
    }

    fn data_gradient<T: Float>(&self, inputs: &[Tensor], dy: Tensor, gradient: &mut [T]) -> Result<()> {
        let (plans, data) = (self.plans::<T>(inputs)?, inputs[0]);
        let (channels, bins) = (dy.shape[1], dy.shape.size_of(2..));
        let (span, of_image) = (data.shape.size_of(1..) / channels, by_image(&plans, data.shape[0])?);
        parallel::for_each_row(gradient, span, span + 16 * bins * plans.len(), |index, gradient| {
            gradient.fill(T::ZERO);
            let planes = &data.data::<T>()[index * span..];
            for &(region, plan) in &of_image[index / channels] {
                let dy = &dy.data::<T>()[(region * channels + index % channels) * bins..];
                P::terms(plan, planes, data.shape[3], |bin, pixel, weight| gradient[pixel] += weight * dy[bin]);
            }
        });
        Ok(())
    }
}

/// The index and the plan of each image's regions.
pub fn by_image<P>(plans: &[Option<(usize, P)>], batch: usize) -> Result<Vec<Vec<(usize, &P)>>> {
    let mut lists = fallible::filled(Vec::new(), batch)?;
    for (region, (image, plan)) in plans.iter().enumerate().filter_map(|(region, plan)| Some((region, plan.as_ref()?)))
    {
        lists[*image].try_push((region, plan))?;
    }
    Ok(lists)
}

impl<P: Pooling> Signature for Pooled<P> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(1, [UNKNOWN, P::COLUMNS])?;
        let Some((data, rois)) = images::input(shapes, 0)?.zip(shapes.partial_input(1)) else { return Ok(()) };
        let [channels, height, width] = self.0.output(data[1])?;
        shapes.set_output(0, [rois[0], channels, height, width])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        images::dtypes_of_first(dtypes)
    }
}

impl<P: Pooling> Operator for Pooled<P> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0], &[0, 1], &[])
    }
}

impl<P: Pooling> Kernel for Pooled<P> {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(inputs, &mut outputs[0]))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let Some(how) = self.0.alignment() else { return unsupported() };
        gpu::require_valid(gpu, &how, inputs, &outputs[0].shape)?;
        gpu.align_regions(&how, &inputs[0], &inputs[1], &outputs[0])
    }
}

impl<P: Pooling> BackwardKernel for Pooled<P> {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        with_float!(gradient.dtype, T => self.data_gradient::<T>(&saved.inputs, saved.grads[0], gradient.data()))
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let Some(how) = self.0.alignment() else { return unsupported() };
        let Some(gradient) = &gradients[0] else { return Ok(()) };
        gpu.spread_regions(&how, &saved.grads[0], &saved.inputs[1], gradient)
    }
}

pub fn operators() -> Vec<OpDef> {
    const INPUTS: &[&str] = &["data", "rois"];
    const SENSITIVE: &str = "_contrib_PSROIPooling";
    let pooling = "Divides each region (image, left, top, right, bottom) into bins, and takes each bin's maximum.";
    let align = "Divides each region (image, left, top, right, bottom) into bins, and averages samples in each.";
    let sensitive = "Divides each region (image, left, top, right, bottom) into bins that average their own channels.";
    let rotated = "Divides each region (image, x, y, width, height, degrees) into bins, and averages samples in each.";
    vec![
        OpDef::new("ROIPooling _npx_roi_pooling", pooling, INPUTS, |given: RoiPooling| Pooled(Upright(given))),
        OpDef::new("_contrib_ROIAlign", align, INPUTS, |given: RoiAlign| Pooled(Upright(given))),
        OpDef::new(SENSITIVE, sensitive, INPUTS, |given: SensitivePooling| LeadingChannels {
            name: SENSITIVE,
            kernel: Pooled(Upright(given)),
            per_output: |pooled| pooled.0.group_len(),
        })
        .listed_as(images::list_as_symbols),
        OpDef::new("_contrib_RROIAlign", rotated, INPUTS, Pooled::<rotated::Rotated>),
    ]
}
