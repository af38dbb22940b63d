//! The one pass that mirrors and normalises an image, and splits it into a plane for each channel.

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::{Draws, Region};
use mxide_runtime::params_file::{self, Semantics};

params! {
    pub struct Normalizing {
        /// Mirror every image.
        mirror: bool = false,
        /// Mirror half of the images.
        rand_mirror: bool = false,
        /// The file of a mean image to subtract, which is computed and saved if it does not exist.
        mean_img: String = String::new(),
        /// The mean of red, or of grey.
        mean_r: f32 = 0.0,
        /// The mean of green.
        mean_g: f32 = 0.0,
        /// The mean of blue.
        mean_b: f32 = 0.0,
        /// The mean of alpha.
        mean_a: f32 = 0.0,
        /// The standard deviation of red, or of grey.
        std_r: f32 = 1.0,
        /// The standard deviation of green.
        std_g: f32 = 1.0,
        /// The standard deviation of blue.
        std_b: f32 = 1.0,
        /// The standard deviation of alpha.
        std_a: f32 = 1.0,
        /// A factor for the result.
        scale: f32 = 1.0,
        /// How far from 1 a random factor may be, after the mean is subtracted.
        max_random_contrast: f32 = 0.0,
        /// The most to add or subtract at random, after that factor.
        max_random_illumination: f32 = 0.0,
    }
}

impl Normalizing {
    pub fn means(&self) -> [f32; 4] {
        [self.mean_r, self.mean_g, self.mean_b, self.mean_a]
    }
}

pub struct Planes {
    pub by: Normalizing,
    /// Channels, height and width.
    pub shape: [usize; 3],
    pub mean_image: Option<Vec<f32>>,
}

impl Planes {
    pub fn load_mean_image(&mut self) -> Result<()> {
        let (path, shape) = (&self.by.mean_img, Shape::of(&self.shape));
        let (arrays, _) = params_file::load(&mxide_tensor::names::to_path(path), Semantics::Either)?;
        let [Some(mean)] = &arrays[..] else { bail!("{path} must hold one mean image, but has {}", arrays.len()) };
        // MXNet takes the top left corner of a larger one.
        let found = mean.shape();
        let fits = found.len() == 3 && (0..3).all(|axis| found[axis] >= shape[axis]);
        ensure!(fits, "the mean image in {path} has shape {found}, but data_shape is {shape}");
        let values = mean.read(|tensor| fallible::owned(tensor.cast::<f32>()?))?;
        let planes = values.chunks(found.size_of(1..)).take(shape[0]);
        let rows = planes.flat_map(|plane| plane.chunks(found[2]).take(shape[1]));
        self.mean_image = Some(rows.flat_map(|row| &row[..shape[2]]).copied().try_vec()?);
        Ok(())
    }

    /// Sets all of `target`, with the image at its top left. Bytes are not normalised, and signed ones only centred.
    pub fn write<T: Element>(&self, image: Region<u8>, target: &mut [T], random: &mut Mt) -> Result<()> {
        let (by, [channels, height, width]) = (&self.by, self.shape);
        let is_mirrored = by.mirror || by.rand_mirror && random.chance(0.5);
        let (contrast, light) =
            (1.0 + random.within(by.max_random_contrast), random.within(by.max_random_illumination));
        if image.size != [height, width] {
            target.fill(T::default());
        }
        let gains = [by.std_r, by.std_g, by.std_b, by.std_a].map(|std| by.scale / if std == 0.0 { 1.0 } else { std });
        let flat_len = if self.mean_image.is_some() { 0 } else { width };
        let flat_means = by.means().into_iter().map(|mean| fallible::filled(mean, flat_len)).try_values()?;
        for (y, row) in image.rows().enumerate() {
            for channel in 0..channels {
                let (start, gain) = ((channel * height + y) * width, gains[channel]);
                let means = self.mean_image.as_ref().map_or(&flat_means[channel][..], |means| &means[start..]);
                let target = &mut target[start..][..image.size[1]];
                let convert = |byte: u8, mean: f32| match T::DTYPE {
                    DType::U8 => byte.cast(),
                    DType::I8 => ((f32::from(byte) - mean.round()) as i8).cast(),
                    _ => ((f32::from(byte) - mean) * (contrast * gain) + light * gain).cast(),
                };
                vectorized!(f32, |_| {
                    match channels {
                        1 => write_row::<1, T>(row, channel, means, target, convert),
                        3 => write_row::<3, T>(row, channel, means, target, convert),
                        _ => write_row::<4, T>(row, channel, means, target, convert),
                    }
                    if is_mirrored {
                        target.reverse();
                    }
                });
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn write_row<const CHANNELS: usize, T>(
    row: &[u8],
    channel: usize,
    means: &[f32],
    target: &mut [T],
    convert: impl Fn(u8, f32) -> T,
) {
    for ((target, pixel), &mean) in target.iter_mut().zip(row.as_chunks::<CHANNELS>().0).zip(means) {
        *target = convert(pixel[channel], mean);
    }
}
