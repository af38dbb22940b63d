//! Reads JPEG, PNG, BMP and TIFF files into 8-bit pixels, as MXNet's build of OpenCV does.

mod bmp;
mod fax;
mod jpeg;
mod orientation;
mod png;
mod tiff;
mod tiff_colours;
mod tiff_directory;

use mxide_graph::file_kind::FileKind;
use mxide_tensor::{Error, Result, ensure, error, fallible};

use crate::Image;
use orientation::Orientation;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Jpeg,
    Png,
    Bmp,
    Tiff,
}

fn format_of(bytes: &[u8]) -> Result<Format> {
    Ok(match bytes {
        [0xFF, 0xD8, ..] => Format::Jpeg,
        [0x89, b'P', b'N', b'G', ..] => Format::Png,
        [b'B', b'M', ..] => Format::Bmp,
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Format::Tiff,
        _ => {
            let start = bytes[..bytes.len().min(16)].escape_ascii();
            let error = error!("no JPEG, PNG, BMP or TIFF starts with \"{start}\"");
            return Err(FileKind::explain(error, bytes, |_| false));
        }
    })
}

/// Takes over a decoder's error.
fn damaged(cause: impl std::fmt::Display) -> Error {
    error!("{}", cause.to_string().trim())
}

/// A decoder holds a few rows as it works, and aborts if it cannot have them.
fn ensure_room_for_rows(width: usize) -> Result<()> {
    const ROWS: usize = 8;
    const WIDEST_PIXEL: usize = 16;
    fallible::ensure_room(ROWS * WIDEST_PIXEL * width)
}

fn undecodable(error: Error) -> Error {
    error.within("cannot decode the image")
}

/// When to turn a JPEG as its EXIF orientation says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// As MXNet's iterators do.
    Always,
    /// As MXNet's operators do: only if no JFIF header comes first, which is how cameras write their files.
    UnlessJfif,
    Never,
}

/// The pixels as grey, RGB or RGBA, for 1, 3 or 4 channels.
pub fn decode(bytes: &[u8], channels: usize, turn: Turn) -> Result<Image> {
    let decode = || {
        let image = match format_of(bytes)? {
            Format::Jpeg => jpeg::decode(bytes, channels)?,
            Format::Png => png::decode(bytes, channels)?,
            Format::Bmp => bmp::decode(bytes, channels)?,
            Format::Tiff => tiff::decode(bytes)?,
        };
        orientation(bytes, turn)?.apply(with_channels(image, channels)?)
    };
    decode().map_err(undecodable)
}

/// The height and width that [`decode`] gives, from the headers alone.
pub fn size(bytes: &[u8], turn: Turn) -> Result<[usize; 2]> {
    let measure = || {
        let size = match format_of(bytes)? {
            Format::Jpeg => jpeg::size(bytes)?,
            Format::Png => png::size(bytes)?,
            Format::Bmp => bmp::size(bytes)?,
            Format::Tiff => tiff::size(bytes)?,
        };
        Image::check_size(size)?;
        Ok(orientation(bytes, turn)?.size(size))
    };
    measure().map_err(undecodable)
}

fn orientation(bytes: &[u8], turn: Turn) -> Result<Orientation> {
    let is_followed = match turn {
        Turn::Always => true,
        Turn::UnlessJfif => bytes.get(6..11) != Some(b"JFIF\0"),
        Turn::Never => false,
    };
    if is_followed && format_of(bytes)? == Format::Jpeg { jpeg::orientation(bytes) } else { Ok(Orientation::default()) }
}

/// A weighted sum of red, green and blue.
fn mix(colour: [u8; 3], weights: [u32; 3]) -> u32 {
    (0..3).map(|channel| u32::from(colour[channel]) * weights[channel]).sum()
}

fn with_channels(source: Image, channels: usize) -> Result<Image> {
    const GREY_BITS: u32 = 14;
    const GREY_WEIGHTS: [u32; 3] = [4899, 9617, 1868];
    if source.channels == channels {
        return Ok(source);
    }
    ensure!(channels != 4 || source.channels == 2, "4 channels are wanted, but the image has {}", source.channels);
    let mut image = Image::new(source.size, channels)?;
    for (target, source) in image.pixels.chunks_exact_mut(channels).zip(source.pixels.chunks_exact(source.channels)) {
        match (target, source) {
            ([grey], &[r, g, b, ..]) => {
                *grey = ((mix([r, g, b], GREY_WEIGHTS) + (1 << (GREY_BITS - 1))) >> GREY_BITS) as u8;
            }
            ([colours @ .., alpha], &[grey, opacity]) if channels == 4 => {
                colours.fill(grey);
                *alpha = opacity;
            }
            (target, &[grey] | &[grey, _]) => target.fill(grey),
            (target, source) => target.copy_from_slice(&source[..3]),
        }
    }
    Ok(image)
}
