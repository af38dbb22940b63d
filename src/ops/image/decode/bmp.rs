//! BMP files, and the few places where OpenCV reads them otherwise than the `image` crate.

use std::borrow::Cow;
use std::io::Cursor;

use image::ImageDecoder;
use image::codecs::bmp::BmpDecoder;
use mxide_tensor::{Result, TryGrow, fallible};

use super::{damaged, ensure_room_for_rows};
use crate::Image;

/// Where the header's fields are.
const PIXELS_START: usize = 10;
const HEADER_LEN: usize = 14;
const PLANES_AND_BITS: usize = 26;
const COMPRESSION: usize = 30;
const GREEN_MASK: usize = 58;

/// The kinds of compression.
const RUNS: [u32; 2] = [1, 2];
const MASKS: u32 = 3;

/// The lengths of headers.
const WINDOWS_HEADER: u32 = 40;
const HEADER_WITH_ALPHA: u32 = 56;
const OS2_HEADER: u32 = 64;

fn field(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |&word| u32::from_le_bytes(word))
}

/// OS/2's header is that of Windows with more fields, which are moved out of the way, behind the palette.
fn with_known_header(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let rest = HEADER_LEN + WINDOWS_HEADER as usize..field(bytes, PIXELS_START) as usize;
    let surplus = (OS2_HEADER - WINDOWS_HEADER) as usize;
    if field(bytes, HEADER_LEN) == OS2_HEADER && rest.len() >= surplus && rest.end <= bytes.len() {
        let mut copy = fallible::to_vec(bytes)?;
        copy[HEADER_LEN] = WINDOWS_HEADER as u8;
        copy[rest].rotate_left(surplus);
        return Ok(copy.into());
    }
    Ok(bytes.into())
}

fn decoder(bytes: &[u8]) -> Result<BmpDecoder<Cursor<&[u8]>>> {
    BmpDecoder::new(Cursor::new(bytes)).map_err(damaged)
}

fn size_of(decoder: &impl ImageDecoder) -> [usize; 2] {
    let (width, height) = decoder.dimensions();
    [height as usize, width as usize]
}

pub fn size(bytes: &[u8]) -> Result<[usize; 2]> {
    Ok(size_of(&decoder(&with_known_header(bytes)?)?))
}

fn read(bytes: &[u8]) -> Result<Image> {
    let decoder = decoder(bytes)?;
    let mut image = Image::new(size_of(&decoder), decoder.color_type().channel_count().into())?;
    image.pixels.fill(0);
    ensure_room_for_rows(image.size[1])?;
    decoder.read_image(&mut image.pixels).map_err(damaged)?;
    Ok(image)
}

pub fn decode(bytes: &[u8], channels: usize) -> Result<Image> {
    let bytes = with_known_header(bytes)?;
    if field(&bytes, HEADER_LEN) < WINDOWS_HEADER {
        return read(&bytes);
    }
    let compression = field(&bytes, COMPRESSION);
    if RUNS.contains(&compression) {
        return read_runs(fallible::owned(bytes)?);
    }
    let bits = field(&bytes, PLANES_AND_BITS) >> 16;
    if bits == 32 && channels == 4 && decoder(&bytes)?.color_type().channel_count() == 3 {
        return read(&with_alpha(&bytes)?);
    }
    let mut image = read(&bytes)?;
    if bits == 16 {
        // OpenCV shifts five or six bits up, and leaves the bits below them 0.
        let has_deep_green = compression == MASKS && field(&bytes, GREEN_MASK).count_ones() == 6;
        let kept = [0xF8, if has_deep_green { 0xFC } else { 0xF8 }, 0xF8];
        for pixel in image.pixels.chunks_exact_mut(image.channels) {
            pixel.iter_mut().zip(kept).for_each(|(value, kept)| *value &= kept);
        }
    }
    Ok(image)
}

/// The file with a header that takes each pixel's fourth byte for its opacity, as OpenCV does without being told.
fn with_alpha(bytes: &[u8]) -> Result<Vec<u8>> {
    let masks = [0xFF_0000, 0xFF00, 0xFF, 0xFF00_0000].map(u32::to_le_bytes);
    let mut header = [&bytes[..HEADER_LEN + WINDOWS_HEADER as usize], masks.as_flattened()].concat();
    for (at, value) in [(PIXELS_START, header.len() as u32), (HEADER_LEN, HEADER_WITH_ALPHA), (COMPRESSION, MASKS)] {
        header[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
    header.try_extend_from_slice(bytes.get(field(bytes, PIXELS_START) as usize..).unwrap_or_default())?;
    Ok(header)
}

/// Pixels that the runs skip have the first colour, where the decoder would leave black. So it is given a palette
/// whose colours are relative to the first.
fn read_runs(mut bytes: Vec<u8>) -> Result<Image> {
    let palette = HEADER_LEN + field(&bytes, HEADER_LEN) as usize..field(&bytes, PIXELS_START) as usize;
    let colours = bytes.get_mut(palette).unwrap_or_default().as_chunks_mut::<4>().0;
    let first @ [blue, green, red, _] = colours.first().copied().unwrap_or_default();
    colours.as_flattened_mut().iter_mut().zip(first.into_iter().cycle()).for_each(|(value, first)| *value ^= first);
    let mut image = read(&bytes)?;
    image.pixels.iter_mut().zip([red, green, blue].into_iter().cycle()).for_each(|(value, first)| *value ^= first);
    Ok(image)
}
