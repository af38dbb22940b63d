//! PNG files. Samples of 16 bits keep their high byte, and colours become grey as in libpng.

use std::io::Cursor;

use mxide_tensor::Result;
use png::{BitDepth, Info, Transformations};

use super::{damaged, ensure_room_for_rows, mix};
use crate::Image;

const GREY_BITS: u32 = 15;
const GREY_WEIGHTS: [u32; 3] = [9797, 19234, 3737];
const SRGB_GAMMA: f64 = 0.45455;
/// A gamma this near to 1 is ignored.
const LEAST_GAMMA_CHANGE: f64 = 0.05;
/// The lengths of the published sRGB profiles, which are the only ones that libpng heeds.
const SRGB_PROFILE_LENS: [usize; 6] = [3024, 3048, 3052, 3144, 60960, 60988];

type Reader<'a> = png::Reader<Cursor<&'a [u8]>>;

fn reader(bytes: &[u8]) -> Result<Reader<'_>> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.read_info().map_err(damaged)
}

fn size_of(info: &Info) -> [usize; 2] {
    [info.height as usize, info.width as usize]
}

pub fn size(bytes: &[u8]) -> Result<[usize; 2]> {
    Ok(size_of(reader(bytes)?.info()))
}

/// Gives grey if one channel is wanted, and otherwise the file's own channels.
pub fn decode(bytes: &[u8], channels: usize) -> Result<Image> {
    let mut reader = reader(bytes)?;
    let mut image = Image::new(size_of(reader.info()), reader.output_color_type().0.samples())?;
    ensure_room_for_rows(image.size[1])?;
    reader.next_frame(&mut image.pixels).map_err(damaged)?;
    if channels > 1 || image.channels < 3 {
        return Ok(image);
    }
    match gamma(reader.info()) {
        Some(gamma) => greyed(&image, in_linear_light(gamma, reader.info().bit_depth)),
        None => greyed(&image, |colour| (mix(colour, GREY_WEIGHTS) >> GREY_BITS) as u8),
    }
}

/// The power of the light that the samples are, if the file names one.
fn gamma(info: &Info) -> Option<f64> {
    let is_srgb =
        |profile: &[u8]| SRGB_PROFILE_LENS.contains(&profile.len()) && profile.windows(4).any(|word| word == b"sRGB");
    if info.srgb.is_some() || info.icc_profile.as_deref().is_some_and(is_srgb) {
        return Some(SRGB_GAMMA);
    }
    let gamma = f64::from(info.gama_chunk?.into_value());
    (gamma > 0.0 && (gamma - 1.0).abs() > LEAST_GAMMA_CHANGE).then_some(gamma)
}

/// Mixes the colours' light, which has as many bits as the file's samples.
fn in_linear_light(gamma: f64, depth: BitDepth) -> impl Fn([u8; 3]) -> u8 {
    let curve = |from: u32, to: u32, power: f64| -> Vec<u32> {
        let point = |value| (f64::from(to) * (f64::from(value) / f64::from(from)).powf(power)).round() as u32;
        (0..=from).map(point).collect()
    };
    let brightest = if depth == BitDepth::Sixteen { 65535 } else { 255 };
    let to_light = curve(255, brightest, gamma.recip());
    let to_sample = curve(brightest, 255, gamma);
    move |colour| {
        let light: u32 = (0..3).map(|channel| to_light[usize::from(colour[channel])] * GREY_WEIGHTS[channel]).sum();
        to_sample[((light + (1 << (GREY_BITS - 1))) >> GREY_BITS) as usize] as u8
    }
}

fn greyed(source: &Image, grey_of: impl Fn([u8; 3]) -> u8) -> Result<Image> {
    let mut image = Image::new(source.size, 1)?;
    for (grey, pixel) in image.pixels.iter_mut().zip(source.pixels.chunks_exact(source.channels)) {
        let colour = [pixel[0], pixel[1], pixel[2]];
        *grey = if colour == [pixel[0]; 3] { pixel[0] } else { grey_of(colour) };
    }
    Ok(image)
}
