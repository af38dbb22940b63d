//! Windows bitmaps, with a palette or with colours in bit fields.

use mxide_tensor::{Result, bail, ensure, error};

use crate::Image;

const FILE_HEADER_LEN: usize = 14;
const INFO_HEADER_LEN: usize = 40;
const PLAIN: u32 = 0;
const BIT_FIELDS: u32 = 3;

fn part(bytes: &[u8], start: usize, len: usize) -> Result<&[u8]> {
    let end = start + len;
    bytes.get(start..end).ok_or_else(|| error!("the BMP ends early: it has {} bytes of {end}", bytes.len()))
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte))
}

fn word(bytes: &[u8], at: usize) -> Result<u32> {
    part(bytes, at, 4).map(little_endian)
}

pub fn size(bytes: &[u8]) -> Result<[usize; 2]> {
    let header_len = word(bytes, FILE_HEADER_LEN)? as usize;
    ensure!(header_len >= INFO_HEADER_LEN, "a BMP header of {header_len} bytes is not supported");
    Ok([word(bytes, 22)?, word(bytes, 18)?].map(|len| (len as i32).unsigned_abs() as usize))
}

/// The bits of red, green, blue and, if there is one, alpha. A palette's entries are read with them too.
fn masks(bytes: &[u8], depth: usize) -> Result<Vec<u32>> {
    let mut masks = match (word(bytes, 30)?, depth) {
        (PLAIN, 16) => vec![0x7C00, 0x3E0, 0x1F],
        (PLAIN, 1 | 4 | 8 | 24) => vec![0xFF_0000, 0xFF00, 0xFF],
        (PLAIN, 32) => vec![0xFF_0000, 0xFF00, 0xFF, 0xFF00_0000],
        (BIT_FIELDS, 16 | 32) => {
            let count = if word(bytes, FILE_HEADER_LEN)? as usize >= INFO_HEADER_LEN + 16 { 4 } else { 3 };
            part(bytes, FILE_HEADER_LEN + INFO_HEADER_LEN, count * 4)?.chunks(4).map(little_endian).collect()
        }
        (method, _) => bail!("a BMP with compression {method} and {depth} bits for each pixel is not supported"),
    };
    masks.pop_if(|alpha| *alpha == 0);
    ensure!(masks.len() >= 3, "the BMP has no bits for blue");
    Ok(masks)
}

pub fn decode(bytes: &[u8]) -> Result<Image> {
    let (size @ [height, width], depth) = (size(bytes)?, little_endian(part(bytes, 28, 2)?) as usize);
    Image::check_size(size)?;
    let (masks, stride) = (masks(bytes, depth)?, (width * depth).div_ceil(32) * 4);
    let rows = part(bytes, word(bytes, 10)? as usize, stride * height)?;
    let (palette, is_top_down) =
        (FILE_HEADER_LEN + word(bytes, FILE_HEADER_LEN)? as usize, word(bytes, 22)? >> 31 == 1);
    let mut image = Image::new(size, masks.len())?;
    for (y, target) in image.pixels.chunks_mut(width * masks.len()).enumerate() {
        let row = &rows[if is_top_down { y } else { height - 1 - y } * stride..];
        for (x, pixel) in target.chunks_exact_mut(masks.len()).enumerate() {
            let (byte, bit) = (x * depth / 8, x * depth % 8);
            let colour = match depth {
                ..=8 => word(bytes, palette + 4 * usize::from(row[byte] << bit >> (8 - depth)))?,
                _ => little_endian(&row[byte..][..depth / 8]),
            };
            for (value, mask) in pixel.iter_mut().zip(&masks) {
                *value = ((colour & mask).wrapping_shl(mask.leading_zeros()) >> 24) as u8;
            }
        }
    }
    Ok(image)
}
