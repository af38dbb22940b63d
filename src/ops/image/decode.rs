//! Reads JPEG, PNG and BMP files into 8-bit pixels.

use std::io::Cursor;

use mxide_tensor::{Error, Result, bail, ensure, error};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::orientation::Orientation;
use crate::{Image, bmp, colour};

enum Format {
    Jpeg,
    Png,
    Bmp,
}

fn format_of(bytes: &[u8]) -> Result<Format> {
    Ok(match bytes {
        [0xFF, 0xD8, ..] => Format::Jpeg,
        [0x89, b'P', b'N', b'G', ..] => Format::Png,
        [b'B', b'M', ..] => Format::Bmp,
        [] => bail!("cannot decode the image: it is empty"),
        _ => {
            let start = bytes[..bytes.len().min(16)].escape_ascii();
            bail!("cannot decode the image: it is no JPEG, PNG or BMP, but starts with \"{start}\"")
        }
    })
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!("cannot decode the image: {}", cause.to_string().trim())
}

/// When to turn a JPEG as its EXIF orientation says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// As MXNet's iterators do.
    Always,
    /// As MXNet's operators do: only if no JFIF header comes first, which is how cameras write their files.
    UnlessJfif,
}

/// The pixels as grey, RGB or RGBA, for 1, 3 or 4 channels.
pub fn decode(bytes: &[u8], channels: usize, turn: Turn) -> Result<Image> {
    let image = match format_of(bytes)? {
        Format::Jpeg => jpeg(bytes, channels)?,
        Format::Png => png(bytes)?,
        Format::Bmp => bmp::decode(bytes).map_err(damaged)?,
    };
    orientation(bytes, turn)?.apply(with_channels(image, channels)?)
}

/// The height and width that [`decode`] gives, from the headers alone.
pub fn size(bytes: &[u8], turn: Turn) -> Result<[usize; 2]> {
    let size = match format_of(bytes)? {
        Format::Jpeg => jpeg_size(&jpeg_decoder(bytes, ColorSpace::RGB)?),
        Format::Png => png_size(&png_reader(bytes)?),
        Format::Bmp => bmp::size(bytes).map_err(damaged)?,
    };
    Image::check_size(size)?;
    Ok(orientation(bytes, turn)?.size(size))
}

fn orientation(bytes: &[u8], turn: Turn) -> Result<Orientation> {
    if !matches!(format_of(bytes)?, Format::Jpeg) || turn == Turn::UnlessJfif && bytes.get(6..11) == Some(b"JFIF\0") {
        return Ok(Orientation::default());
    }
    Ok(jpeg_decoder(bytes, ColorSpace::RGB)?.exif().and_then(|exif| Orientation::from_exif(exif)).unwrap_or_default())
}

type Jpeg<'a> = JpegDecoder<Cursor<&'a [u8]>>;

fn jpeg_decoder(bytes: &[u8], colours: ColorSpace) -> Result<Jpeg<'_>> {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: u8 = 0xD9;
    // Small flaws are common and harmless, but the missing part of a cut file must not pass for grey.
    let last_marker = bytes.windows(2).rfind(|pair| matches!(pair, [0xFF, START_OF_SCAN | END_OF_IMAGE]));
    let is_cut = last_marker.is_none_or(|marker| marker[1] != END_OF_IMAGE);
    let options = DecoderOptions::default().set_strict_mode(is_cut).jpeg_set_out_colorspace(colours);
    let options = options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options);
    decoder.decode_headers().map_err(damaged)?;
    Ok(decoder)
}

fn jpeg_size(decoder: &Jpeg) -> [usize; 2] {
    decoder.info().map_or([0; 2], |info| [info.height.into(), info.width.into()])
}

fn jpeg(bytes: &[u8], channels: usize) -> Result<Image> {
    let mut decoder = jpeg_decoder(bytes, ColorSpace::RGB)?;
    if channels == 1 && matches!(decoder.input_colorspace(), Some(ColorSpace::YCbCr | ColorSpace::Luma)) {
        decoder = jpeg_decoder(bytes, ColorSpace::Luma)?;
    }
    let channels = decoder.output_colorspace().map_or(3, |colours| colours.num_components());
    let mut image = Image::new(jpeg_size(&decoder), channels)?;
    // A flawed file may leave some pixels unwritten.
    image.pixels.fill(128);
    decoder.decode_into(&mut image.pixels).map_err(damaged)?;
    Ok(image)
}

type Png<'a> = png::Reader<Cursor<&'a [u8]>>;

fn png_reader(bytes: &[u8]) -> Result<Png<'_>> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    decoder.read_info().map_err(damaged)
}

fn png_size(reader: &Png) -> [usize; 2] {
    [reader.info().height as usize, reader.info().width as usize]
}

fn png(bytes: &[u8]) -> Result<Image> {
    let mut reader = png_reader(bytes)?;
    let mut image = Image::new(png_size(&reader), reader.output_color_type().0.samples())?;
    reader.next_frame(&mut image.pixels).map_err(damaged)?;
    Ok(image)
}

fn with_channels(source: Image, channels: usize) -> Result<Image> {
    if source.channels == channels {
        return Ok(source);
    }
    ensure!(channels != 4 || source.channels == 2, "4 channels are wanted, but the image has {}", source.channels);
    let mut image = Image::new(source.size, channels)?;
    for (target, source) in image.pixels.chunks_exact_mut(channels).zip(source.pixels.chunks_exact(source.channels)) {
        match (target, source) {
            ([grey], &[r, g, b, ..]) => *grey = (colour::grey(&[r, g, b].map(f32::from)) + 0.5) as u8,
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
