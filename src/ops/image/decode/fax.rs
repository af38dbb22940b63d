//! The strips of a TIFF that is compressed as a fax, as scanners save black and white.

use hayro_ccitt::{DecodeSettings, DecoderContext, EncodingMode};
use mxide_tensor::{Result, Scratch, TryCollect, ensure, error};
use tiff::tags::Tag;

use super::damaged;
use super::tiff::Tiff;

const GROUP_3_OPTIONS: Tag = Tag::Unknown(292);
const LOWEST_BIT_FIRST: usize = 2;

/// A byte for each pixel, which is 1 for ink; or `None` if the file is no fax.
pub fn decode(tiff: &mut Tiff) -> Result<Option<Scratch<u8>>> {
    let compression = tiff.number(Tag::Compression, 1)?;
    let encoding = match compression {
        3 if tiff.number(GROUP_3_OPTIONS, 0)? & 1 == 1 => EncodingMode::Group3_2D { k: 4 },
        2 | 3 => EncodingMode::Group3_1D,
        4 => EncodingMode::Group4,
        _ => return Ok(None),
    };
    let [height, width] = tiff.size()?;
    let strip_height = tiff.number(Tag::RowsPerStrip, height)?.clamp(1, height);
    let is_reversed = tiff.number(Tag::FillOrder, 1)? == LOWEST_BIT_FIRST;
    let starts = tiff.numbers(Tag::StripOffsets)?;
    let lens = tiff.numbers(Tag::StripByteCounts)?;
    let total = lens.iter().fold(0, |total, &len| len.saturating_add(total));
    ensure!(total <= tiff.bytes.len(), "the TIFF ends early: its strips have {total} bytes");

    let mut pixels = Scratch::zeroed(height * width)?;
    for ((strip, start), len) in pixels.chunks_mut(strip_height * width).zip(starts).zip(lens) {
        let coded = tiff.bytes.get(start..start.saturating_add(len)).ok_or_else(|| error!("the TIFF ends early"))?;
        let coded = coded.iter().map(|&byte| if is_reversed { byte.reverse_bits() } else { byte }).try_vec()?;
        let mut context = DecoderContext::new(DecodeSettings {
            columns: width as u32,
            rows: (strip.len() / width) as u32,
            end_of_block: true,
            end_of_line: compression == 3,
            rows_are_byte_aligned: compression == 2,
            encoding,
            invert_black: false,
        });
        hayro_ccitt::decode(&coded, &mut Ink(strip.iter_mut()), &mut context).map_err(damaged)?;
    }
    Ok(Some(pixels))
}

struct Ink<'a>(std::slice::IterMut<'a, u8>);

impl Ink<'_> {
    fn fill(&mut self, is_white: bool, count: usize) {
        self.0.by_ref().take(count).for_each(|pixel| *pixel = (!is_white).into());
    }
}

impl hayro_ccitt::Decoder for Ink<'_> {
    fn push_pixel(&mut self, is_white: bool) {
        self.fill(is_white, 1);
    }

    fn push_pixel_chunk(&mut self, is_white: bool, chunks: u32) {
        self.fill(is_white, 8 * chunks as usize);
    }

    fn next_line(&mut self) {}
}
