//! The first page of a TIFF file. The `tiff` crate unpacks the samples, and `tiff_colours` says what they mean.

use std::io::Cursor;

use mxide_tensor::{Result, Scratch, ensure, error, fallible};
use tiff::decoder::Limits;
use tiff::tags::{ByteOrder, SampleFormat, Tag};

use super::orientation::Orientation;
use super::tiff_colours::Colours;
use super::{damaged, ensure_room_for_rows, fax};
use crate::Image;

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

    /// A copy that says its samples are grey, which the crate hands over as they are. It refuses palettes and Lab.
    fn as_grey(&mut self, mut copy: Vec<u8>) -> Option<Vec<u8>> {
        const SHORT: u16 = 3;
        const BLACK_IS_ZERO: u16 = 1;
        let is_big_tiff = self.bytes[2..4].contains(&43);
        let (count_len, value_len) = if is_big_tiff { (8, 8) } else { (2, 4) };
        let is_little_endian = self.decoder.byte_order() == ByteOrder::LittleEndian;
        let word = |value: u16| if is_little_endian { value.to_le_bytes() } else { value.to_be_bytes() };

        let directory = copy.get_mut(self.decoder.ifd_pointer()?.0 as usize + count_len..)?;
        let mut entries = directory.chunks_exact_mut(4 + 2 * value_len);
        let entry = entries.find(|entry| entry[..2] == word(Tag::PhotometricInterpretation.to_u16()))?;
        entry[2..4].copy_from_slice(&word(SHORT));
        entry[4 + value_len..][..2].copy_from_slice(&word(BLACK_IS_ZERO));
        Some(copy)
    }

    fn samples(&mut self, count: usize, bits: usize) -> Result<Samples> {
        let copy = fallible::to_vec(self.bytes)?;
        let grey = self.as_grey(copy).ok_or_else(|| error!("the TIFF does not say what its samples mean"))?;
        let mut decoder = Tiff::new(&grey)?.decoder;
        let layout = decoder.image_buffer_layout().map_err(damaged)?;
        let are_whole = matches!(layout.sample_format, SampleFormat::Uint | SampleFormat::Int);
        ensure!(are_whole, "the TIFF's samples are not whole numbers");
        let mut bytes = Scratch::zeroed(layout.complete_len)?;
        ensure_room_for_rows(self.size()?[1])?;
        decoder.read_image_bytes(&mut bytes).map_err(damaged)?;
        let row = 8 * layout.row_stride.map_or(0, usize::from);
        let steps = match layout.plane_stride.filter(|_| layout.planes > 1) {
            Some(plane) => [row, bits, 8 * plane.get()],
            None => [row, count * bits, bits],
        };
        Ok(Samples { bytes, bits, steps })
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
    let samples = match fax::decode(&mut tiff)? {
        // Each pixel has a byte.
        Some(bytes) => Samples { bytes, bits: 8, steps: [8 * width, 8, 0] },
        None => tiff.samples(count, bits)?,
    };

    let mut values = [0; MOST_SAMPLES];
    for (index, pixel) in image.pixels.chunks_exact_mut(image.channels).enumerate() {
        for (sample, value) in values[..count].iter_mut().enumerate() {
            *value = samples.at([index / width, index % width, sample]);
        }
        pixel.copy_from_slice(&colours.of(&values)[..pixel.len()]);
    }

    // libtiff mirrors, but never swaps rows with columns.
    let code = tiff.number(Tag::Orientation, 1)?;
    Orientation::from_code(if (5..=8).contains(&code) { code - 4 } else { code }).apply(image)
}
