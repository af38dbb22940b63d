//! The first page of a TIFF file. The `tiff` crate unpacks the samples, and `tiff_colours` says what they mean.

use std::io::Cursor;

use mxide_tensor::{Result, Scratch, ensure, error};
use tiff::decoder::{ChunkType, Limits};
use tiff::tags::{SampleFormat, Tag};

use super::orientation::Orientation;
use super::tiff_colours::Colours;
use super::tiff_directory::Directory;
use super::{damaged, ensure_room_for_rows, fax};
use crate::Image;
use crate::image::MOST_PIXELS;

const MOST_SAMPLES: usize = 8;

pub struct Tiff<'a> {
    pub bytes: &'a [u8],
    decoder: tiff::decoder::Decoder<Cursor<&'a [u8]>>,
}

impl<'a> Tiff<'a> {
    fn new(bytes: &'a [u8]) -> Result<Self> {
        let mut limits = Limits::default();
        // One strip may hold the whole image.
        limits.intermediate_buffer_size = usize::MAX;
        Ok(Self {
            bytes,
            decoder: tiff::decoder::Decoder::new(Cursor::new(bytes)).map_err(damaged)?.with_limits(limits),
        })
    }

    pub fn size(&mut self) -> Result<[usize; 2]> {
        let (width, height) = self.decoder.dimensions().map_err(damaged)?;
        Ok([height as usize, width as usize])
    }

    /// A tag's values, of which an absent one has none.
    pub fn numbers(&mut self, tag: Tag) -> Result<Vec<usize>> {
        Ok(self.decoder.find_tag_unsigned_vec(tag).map_err(damaged)?.unwrap_or_default())
    }

    pub fn number(&mut self, tag: Tag, default: usize) -> Result<usize> {
        Ok(self.numbers(tag)?.first().copied().unwrap_or(default))
    }

    /// How the image divides into tiles, if it does.
    fn tiles(&mut self) -> Result<Option<Tiles>> {
        if self.decoder.get_chunk_type() == ChunkType::Strip {
            return Ok(None);
        }
        let [height, width] = self.size()?;
        let size = [self.number(Tag::TileLength, 0)?, self.number(Tag::TileWidth, 0)?];
        ensure!(!size.contains(&0), "the TIFF's tiles are empty");
        let across = width.div_ceil(size[1]);
        let stacked_height = height.div_ceil(size[0]).saturating_mul(across).saturating_mul(size[0]);
        let fits = stacked_height.saturating_mul(size[1]) <= 2 * MOST_PIXELS;
        ensure!(fits, "the TIFF's tiles, {} high and {} wide, hold too many pixels", size[0], size[1]);
        Ok(Some(Tiles { size, across, stacked_height }))
    }

    /// A copy in the one form that the crate hands over as it is.
    ///
    /// Its samples are said to be grey, since the crate refuses palettes and Lab. Its tiles are said to be the strips
    /// of one narrow image, since the crate misreads tiles that are in planes, or that have LZW and overhang the edge.
    fn plain_copy(&mut self, tiles: Option<&Tiles>) -> Result<Vec<u8>> {
        const BLACK_IS_ZERO: u32 = 1;
        let start = self.decoder.ifd_pointer().ok_or_else(|| error!("the TIFF has no page"))?;
        let mut directory = Directory::copy(self.bytes, start.0 as usize)?;
        directory.set(Tag::PhotometricInterpretation, BLACK_IS_ZERO)?;
        if let Some(tiles) = tiles {
            directory.set(Tag::ImageLength, tiles.stacked_height as u32)?;
            directory.set(Tag::ImageWidth, tiles.size[1] as u32)?;
            directory.remove(Tag::TileWidth);
            directory.rename(Tag::TileLength, Tag::RowsPerStrip);
            directory.rename(Tag::TileOffsets, Tag::StripOffsets);
            directory.rename(Tag::TileByteCounts, Tag::StripByteCounts);
        }
        Ok(directory.file)
    }

    /// Of a [plain copy](Self::plain_copy).
    fn samples(&mut self, count: usize, bits: usize) -> Result<Samples> {
        let width = self.size()?[1];
        if let Some(bytes) = fax::decode(self)? {
            // Each pixel has a byte.
            return Ok(Samples { bytes, bits: 8, steps: [8 * width, 8, 0] });
        }
        let decoder = &mut self.decoder;
        let layout = decoder.image_buffer_layout().map_err(damaged)?;
        let are_whole = matches!(layout.sample_format, SampleFormat::Uint | SampleFormat::Int);
        ensure!(are_whole, "the TIFF's samples are not whole numbers");
        let mut bytes = Scratch::zeroed(layout.complete_len)?;
        ensure_room_for_rows(width)?;
        decoder.read_image_bytes(&mut bytes).map_err(damaged)?;
        let row = 8 * layout.row_stride.map_or(0, usize::from);
        let steps = match layout.plane_stride.filter(|_| layout.planes > 1) {
            Some(plane) => [row, bits, 8 * plane.get()],
            None => [row, count * bits, bits],
        };
        Ok(Samples { bytes, bits, steps })
    }
}

struct Tiles {
    /// The height and the width of each.
    size: [usize; 2],
    /// How many make a row.
    across: usize,
    /// The height of all of them, one below another.
    stacked_height: usize,
}

impl Tiles {
    /// Where a pixel of the image is, once the tiles lie one below another.
    fn locate(&self, [row, column]: [usize; 2]) -> [usize; 2] {
        let [height, width] = self.size;
        let tile = row / height * self.across + column / width;
        [tile * height + row % height, column % width]
    }
}

struct Samples {
    bytes: Scratch<u8>,
    bits: usize,
    /// The bits from one row, column and sample to the next.
    steps: [usize; 3],
}

impl Samples {
    fn at(&self, place: [usize; 3]) -> u16 {
        let bit: usize = (0..3).map(|axis| place[axis] * self.steps[axis]).sum();
        let first = self.bytes[bit / 8];
        match self.bits {
            16 => u16::from_ne_bytes([first, self.bytes[bit / 8 + 1]]),
            bits => (first << (bit % 8) >> (8 - bits)).into(),
        }
    }
}

pub fn size(bytes: &[u8]) -> Result<[usize; 2]> {
    Tiff::new(bytes)?.size()
}

pub fn decode(bytes: &[u8]) -> Result<Image> {
    let mut tiff = Tiff::new(bytes)?;
    let count = tiff.number(Tag::SamplesPerPixel, 1)?;
    let bits = tiff.number(Tag::BitsPerSample, 1)?;
    ensure!(matches!(bits, 1 | 2 | 4 | 8 | 16), "the TIFF's samples have {bits} bits, but may have 1, 2, 4, 8 or 16");
    ensure!(count <= MOST_SAMPLES, "the TIFF's pixels have {count} samples, but may have {MOST_SAMPLES}");
    let colours = Colours::new(&mut tiff, count, bits)?;
    let mut image = Image::new(tiff.size()?, colours.channels())?;
    let width = image.size[1];
    let tiles = tiff.tiles()?;
    let samples = Tiff::new(&tiff.plain_copy(tiles.as_ref())?)?.samples(count, bits)?;

    let mut values = [0; MOST_SAMPLES];
    for (index, pixel) in image.pixels.chunks_exact_mut(image.channels).enumerate() {
        let place = [index / width, index % width];
        let [row, column] = tiles.as_ref().map_or(place, |tiles| tiles.locate(place));
        for (sample, value) in values[..count].iter_mut().enumerate() {
            *value = samples.at([row, column, sample]);
        }
        pixel.copy_from_slice(&colours.of(&values)[..pixel.len()]);
    }

    // libtiff mirrors, but never swaps rows with columns.
    let code = tiff.number(Tag::Orientation, 1)?;
    Orientation::from_code(if (5..=8).contains(&code) { code - 4 } else { code }).apply(image)
}
