//! Changes to the colours of grey, RGB or RGBA pixels whose values run to 255.

use mxide_graph::prelude::*;

use crate::{Draws, Image, Region};

/// The principal components of ImageNet's colours, a column each, and their deviations (Krizhevsky et al., 2012).
const COMPONENTS: [[f32; 3]; 3] = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]];
const DEVIATIONS: [f32; 3] = [55.46, 4.794, 1.148];

#[derive(Clone, Copy, Debug)]
pub enum Adjustment {
    Brightness(f32),
    Contrast(f32),
    Saturation(f32),
    /// A fraction of the colour wheel.
    Hue(f32),
    /// An amount of each principal component.
    Lighting([f32; 3]),
    /// Added to hue (0 to 180), lightness and saturation (0 to 255), which stop at their ends.
    Shift([f32; 3]),
}

impl Adjustment {
    pub fn random_lighting(random: &mut impl Draws, deviation: f32) -> Self {
        Self::Lighting([(); 3].map(|()| random.normal(deviation)))
    }

    /// Brightness, contrast, saturation and hue, each within its limit, in a random order.
    pub fn jitter(random: &mut impl Draws, limits: [f32; 4]) -> Vec<Self> {
        let kinds: [fn(f32) -> Self; 4] = [
            |by| Self::Brightness(1.0 + by),
            |by| Self::Contrast(1.0 + by),
            |by| Self::Saturation(1.0 + by),
            Self::Hue,
        ];
        let wanted = kinds.into_iter().zip(limits).filter(|&(_, limit)| limit > 0.0);
        let mut steps: Vec<_> = wanted.map(|(kind, limit)| kind(random.within(limit))).collect();
        random.shuffle(&mut steps);
        steps
    }

    fn apply(self, pixels: &mut [f32], channels: usize) {
        match self {
            Self::Brightness(factor) => each(pixels, channels, |pixel| blend(pixel, factor, 0.0)),
            Self::Contrast(factor) => {
                let total: f64 = pixels.chunks_exact(channels).map(|pixel| f64::from(grey(pixel))).sum();
                let mean = (total / (pixels.len() / channels) as f64) as f32;
                each(pixels, channels, |pixel| blend(pixel, factor, mean));
            }
            _ if channels < 3 => {}
            Self::Saturation(factor) => each(pixels, channels, |pixel| blend(pixel, factor, grey(pixel))),
            Self::Hue(turn) => each(pixels, channels, |pixel| in_hls(pixel, |[h, l, s]| [h + turn, l, s])),
            Self::Lighting(amounts) => {
                let offsets =
                    COMPONENTS.map(|row| (0..3).map(|at| row[at] * DEVIATIONS[at] * amounts[at]).sum::<f32>());
                each(pixels, channels, |pixel| pixel.iter_mut().zip(offsets).for_each(|(value, by)| *value += by));
            }
            Self::Shift([h, l, s]) => {
                let by = [h / 180.0, l / 255.0, s / 255.0];
                let shift = |hls: [f32; 3]| std::array::from_fn(|at| (hls[at] + by[at]).clamp(0.0, 1.0));
                each(pixels, channels, |pixel| in_hls(pixel, shift));
            }
        }
    }
}

/// Applies the steps to bytes, which saturate after each.
pub fn adjusted(source: Region<u8>, steps: &[Adjustment]) -> Result<Image> {
    let mut image = Image::new(source.size, source.channels)?;
    let mut values = Scratch::<f32>::new(image.pixels.len())?;
    for (values, row) in values.chunks_mut(source.size[1] * source.channels).zip(source.rows()) {
        values.iter_mut().zip(row).for_each(|(value, &byte)| *value = byte.into());
    }
    apply_all(steps, &mut values, source.channels, true);
    image.pixels.iter_mut().zip(values.iter()).for_each(|(byte, value)| *byte = (value + 0.5) as u8);
    Ok(image)
}

pub(crate) fn apply_all(steps: &[Adjustment], pixels: &mut [f32], channels: usize, saturates: bool) {
    for step in steps {
        step.apply(pixels, channels);
        if saturates {
            pixels.iter_mut().for_each(|value| *value = value.clamp(0.0, 255.0));
        }
    }
}

pub(crate) fn grey(pixel: &[f32]) -> f32 {
    if let [r, g, b, ..] = pixel { 0.299 * r + 0.587 * g + 0.114 * b } else { pixel[0] }
}

/// Changes each pixel but for its alpha.
fn each(pixels: &mut [f32], channels: usize, change: impl Fn(&mut [f32]) + Sync) {
    parallel::for_rows(pixels, channels, channels, |_, pixels| match channels {
        3 => vectorized!(f32, |_| for pixel in pixels.as_chunks_mut::<3>().0 {
            change(pixel);
        }),
        _ => pixels.chunks_exact_mut(channels).for_each(|pixel| change(&mut pixel[..channels.min(3)])),
    });
}

fn blend(pixel: &mut [f32], factor: f32, other: f32) {
    pixel.iter_mut().for_each(|value| *value = *value * factor + (1.0 - factor) * other);
}

/// Changes a pixel's hue, lightness and saturation, which each run from 0 to 1.
fn in_hls(pixel: &mut [f32], change: impl Fn([f32; 3]) -> [f32; 3]) {
    let [r, g, b] = [0, 1, 2].map(|at| pixel[at] / 255.0);
    let (high, low) = (r.max(g).max(b), r.min(g).min(b));
    let (chroma, lightness) = (high - low, (high + low) / 2.0);
    let most_chroma = |lightness: f32| 1.0 - (2.0 * lightness - 1.0).abs();
    let (sixths, saturation) = match high {
        _ if chroma <= f32::EPSILON || most_chroma(lightness) == 0.0 => (0.0, 0.0),
        _ if high == r => ((g - b) / chroma, chroma / most_chroma(lightness)),
        _ if high == g => ((b - r) / chroma + 2.0, chroma / most_chroma(lightness)),
        _ => ((r - g) / chroma + 4.0, chroma / most_chroma(lightness)),
    };
    let [hue, lightness, saturation] = change([(sixths / 6.0).rem_euclid(1.0), lightness, saturation]);
    let swing = saturation * most_chroma(lightness) / 2.0;
    for (value, phase) in pixel.iter_mut().zip([0.0, 8.0, 4.0]) {
        let twelfths = (phase + hue * 12.0).rem_euclid(12.0);
        *value = 255.0 * (lightness - swing * (twelfths - 3.0).min(9.0 - twelfths).clamp(-1.0, 1.0));
    }
}
