//! Turns the samples of a TIFF's pixel into grey, RGB or RGBA, with the values that libtiff gives.

use mxide_tensor::{Result, bail, ensure};
use tiff::tags::Tag;

use super::tiff::Tiff;

const OPAQUE: u8 = 255;

enum Model {
    WhiteIsZero,
    BlackIsZero,
    Rgb,
    /// Whether the colours have still to be multiplied by the opacity.
    Rgba {
        is_straight: bool,
    },
    Palette(Vec<[u8; 4]>),
    Cmyk,
    YCbCr,
    Lab,
}

pub struct Colours {
    model: Model,
    bits: usize,
}

impl Colours {
    /// For pixels of `count` samples.
    pub fn new(tiff: &mut Tiff, count: usize, bits: usize) -> Result<Self> {
        const STRAIGHT_ALPHA: usize = 2;
        let model = match (tiff.number(Tag::PhotometricInterpretation, 1)?, count) {
            (0, _) => Model::WhiteIsZero,
            (1, _) => Model::BlackIsZero,
            (2, 3) => Model::Rgb,
            (2, 4..) => Model::Rgba { is_straight: tiff.number(Tag::ExtraSamples, 0)? == STRAIGHT_ALPHA },
            (3, _) => Model::Palette(palette(&tiff.numbers(Tag::ColorMap)?, bits)?),
            (5, 4..) => Model::Cmyk,
            (6, 3) => {
                ensure!(tiff.numbers(Tag::ChromaSubsampling)? == [1, 1], "a TIFF's chroma must not be subsampled");
                Model::YCbCr
            }
            (8, 3) => Model::Lab,
            (code, _) => bail!("the TIFF's colours, of kind {code} in {count} samples, are not supported"),
        };
        Ok(Self { model, bits })
    }

    pub fn channels(&self) -> usize {
        match self.model {
            Model::WhiteIsZero | Model::BlackIsZero => 1,
            Model::Rgba { .. } | Model::Cmyk => 4,
            _ => 3,
        }
    }

    /// The first [`channels`](Self::channels) of the result count.
    pub fn of(&self, samples: &[u16]) -> [u8; 4] {
        let most = (1 << self.bits) - 1;
        let bytes = || [0, 1, 2, 3].map(|at| ((u32::from(samples[at]) * 255 + most / 2) / most) as u8);
        let grey = || if self.bits == 16 { (samples[0] >> 8) as u8 } else { bytes()[0] };
        match &self.model {
            Model::WhiteIsZero => [!grey(); 4],
            Model::BlackIsZero => [grey(); 4],
            Model::Rgb | Model::Rgba { is_straight: false } => bytes(),
            Model::Rgba { is_straight: true } => {
                let [red, green, blue, opacity] = bytes();
                let faded = |value: u8| ((u32::from(value) * u32::from(opacity) + 127) / 255) as u8;
                [faded(red), faded(green), faded(blue), opacity]
            }
            Model::Palette(colours) => colours[usize::from(samples[0])],
            Model::Cmyk => {
                let [cyan, magenta, yellow, black] = bytes();
                opaque([cyan, magenta, yellow].map(|ink| (u32::from(!ink) * u32::from(!black) / 255) as u8))
            }
            Model::YCbCr => opaque(from_ycbcr(bytes())),
            Model::Lab => opaque(from_lab(bytes())),
        }
    }
}

fn opaque([red, green, blue]: [u8; 3]) -> [u8; 4] {
    [red, green, blue, OPAQUE]
}

/// The table has all reds, then all greens and then all blues.
fn palette(table: &[usize], bits: usize) -> Result<Vec<[u8; 4]>> {
    let len = 1 << bits;
    ensure!(table.len() == 3 * len, "the TIFF's palette has {} values, but needs {}", table.len(), 3 * len);
    // The values should have 16 bits, but some programs write 8.
    let shift = if table.iter().all(|&value| value < 256) { 0 } else { 8 };
    Ok((0..len).map(|index| opaque([0, 1, 2].map(|channel| (table[channel * len + index] >> shift) as u8))).collect())
}

fn from_ycbcr([luma, blue, red, _]: [u8; 4]) -> [u8; 3] {
    let [blue, red] = [blue, red].map(|chroma| f32::from(chroma) - 128.0);
    [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue].map(|by| (f32::from(luma) + by).round() as u8)
}

/// Under daylight of 5,000 K, on a display whose black has a hundredth of its white's light.
fn from_lab([lightness, a, b, _]: [u8; 4]) -> [u8; 3] {
    const WHITE: [f32; 3] = [0.96425, 1.0, 0.82468];
    const FROM_XYZ: [[f32; 3]; 3] = [[3.241, -1.5374, -0.4986], [-0.9692, 1.876, 0.0416], [0.0556, -0.204, 1.057]];
    const BLACK: f32 = 0.01;
    const STEPS: f32 = 1500.0;
    const GAMMA: f32 = 2.4;
    let middle = (f32::from(lightness) * 100.0 / 255.0 + 16.0) / 116.0;
    let roots = [middle + f32::from(a as i8) / 500.0, middle, middle - f32::from(b as i8) / 200.0];
    let xyz = roots.map(|root| if root < 0.2069 { (root - 0.13793) / 7.787 } else { root.powi(3) });
    FROM_XYZ.map(|row| {
        let light: f32 = (0..3).map(|axis| row[axis] * xyz[axis] * WHITE[axis]).sum();
        let step = ((light.clamp(BLACK, 1.0) - BLACK) / (1.0 - BLACK) * STEPS).floor();
        (255.0 * (step / STEPS).powf(GAMMA.recip())).round() as u8
    })
}
