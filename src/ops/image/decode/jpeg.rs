//! JPEG files. Flaws that libjpeg only warns of are passed over, and what a cut file lacks is grey.

use std::io::Cursor;

use mxide_tensor::{Result, fallible};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::damaged;
use super::orientation::Orientation;
use crate::Image;

type Decoder<'a> = JpegDecoder<Cursor<&'a [u8]>>;

fn decoder(bytes: &[u8], colours: ColorSpace) -> Result<Decoder<'_>> {
    let options = DecoderOptions::default().set_strict_mode(false).jpeg_set_out_colorspace(colours);
    let options = options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options);
    // It copies the metadata, which may be most of the file.
    fallible::ensure_room(2 * bytes.len())?;
    decoder.decode_headers().map_err(damaged)?;
    Ok(decoder)
}

fn size_of(decoder: &Decoder) -> [usize; 2] {
    decoder.info().map_or([0; 2], |info| [info.height.into(), info.width.into()])
}

/// For a file of several scans, the decoder holds the coefficients of the whole image, and aborts if it cannot.
fn working_bytes(decoder: &Decoder) -> usize {
    const LARGEST_BLOCK: usize = 32;
    /// A coefficient of 16 bits, and a share of the rows and the tables.
    const BYTES_PER_SAMPLE: usize = 3;
    let [height, width] = size_of(decoder).map(|len| len + 2 * LARGEST_BLOCK);
    let channels = decoder.input_colorspace().map_or(4, |colours| colours.num_components());
    height * width * channels * BYTES_PER_SAMPLE
}

pub fn size(bytes: &[u8]) -> Result<[usize; 2]> {
    Ok(size_of(&decoder(bytes, ColorSpace::RGB)?))
}

pub fn orientation(bytes: &[u8]) -> Result<Orientation> {
    let decoder = decoder(bytes, ColorSpace::RGB)?;
    let tagged = decoder.exif().and_then(|exif| image::metadata::Orientation::from_exif_chunk(exif));
    Ok(tagged.map(|tagged| Orientation::from_code(tagged.to_exif().into())).unwrap_or_default())
}

/// Gives grey if one channel is wanted and the file stores it, and otherwise RGB.
pub fn decode(bytes: &[u8], channels: usize) -> Result<Image> {
    let mut decoder = decoder(bytes, ColorSpace::RGB)?;
    if channels == 1 && matches!(decoder.input_colorspace(), Some(ColorSpace::YCbCr | ColorSpace::Luma)) {
        decoder = self::decoder(bytes, ColorSpace::Luma)?;
    }
    let channels = decoder.output_colorspace().map_or(3, |colours| colours.num_components());
    let mut image = Image::new(size_of(&decoder), channels)?;
    // A flawed file may leave some pixels unwritten.
    image.pixels.fill(128);
    fallible::ensure_room(working_bytes(&decoder))?;
    decoder.decode_into(&mut image.pixels).map_err(damaged)?;
    Ok(image)
}
