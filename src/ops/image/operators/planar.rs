//! The oldest way to decode an image: from bytes in a parameter, to planes of blue, green and red.

use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;

use crate::decode::{self, Turn};

operator! {
    /// Decodes the image in str_img, crops it, subtracts mean, and gives it as channels, height and width.
    "_imdecode" ("mean") => pub struct Planar {
        /// Which image to set, if the output is a batch.
        index: u32 = 0 => "int",
        /// The first column.
        x0: u32 = 0 => "int",
        /// The first row.
        y0: u32 = 0 => "int",
        /// The column after the last.
        x1: u32 = 0 => "int",
        /// The row after the last. If it equals y0, nothing is cropped.
        y1: u32 = 0 => "int",
        /// The number of channels.
        c: u32 = 3 => "int",
        /// The number of bytes in str_img.
        size: u64 => "int",
        /// The file's bytes, as Python prints them.
        str_img: String => UNLISTED,
        /// Leave out mean.
        no_mean: bool = false => UNLISTED,
    }
}

/// Reads a literal such as `b'\xff\n'`.
fn unescape(literal: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let [b'b', b'\'' | b'"', escaped @ .., _] = literal.as_bytes() else { return None };
    let mut rest = escaped.iter().copied();
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()) {
            None => byte,
            Some(Some(b'x')) => u8::from_str_radix(str::from_utf8(&[rest.next()?, rest.next()?]).ok()?, 16).ok()?,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(other) => other?,
        });
    }
    Some(bytes)
}

impl Planar {
    fn bytes(&self) -> Result<Vec<u8>> {
        let room = fallible::with_capacity(self.str_img.len())?;
        let Some(bytes) = unescape(&self.str_img, room) else { bail!("str_img is not a literal of bytes") };
        ensure!(bytes.len() as u64 == self.size, "str_img has {} bytes, but size is {}", bytes.len(), self.size);
        Ok(bytes)
    }

    /// The crop's first row and column, and its shape.
    fn crop(&self, [height, width]: [usize; 2]) -> Result<([usize; 2], Shape)> {
        let edges @ [left, top, right, bottom] = [self.x0, self.y0, self.x1, self.y1].map(|edge| edge as usize);
        ensure!((1..=4).contains(&self.c), "c must be from 1 to 4 channels, not {}", self.c);
        if top == bottom {
            return Ok(([0, 0], [self.c as usize, height, width].into()));
        }
        let fits = left <= right && right <= width && top < bottom && bottom <= height;
        ensure!(fits, "the crop {edges:?} does not fit an image that is {width} wide and {height} high");
        Ok(([top, left], [self.c as usize, bottom - top, right - left].into()))
    }
}

impl Signature for Planar {
    fn inputs(&self, declared: Names) -> Names {
        declared.first((!self.no_mean).into())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (_, mut shape) = self.crop(decode::size(&self.bytes()?, Turn::UnlessJfif)?)?;
        (0..shapes.input_count()).try_for_each(|mean| shapes.set_input(mean, &shape))?;
        if let Some(batch) = shapes.output(0).filter(|output| output.len() == 4).map(|output| output[0]) {
            ensure!(
                (self.index as usize) < batch,
                Index: "index {} is out of range for a batch of {batch}", self.index
            );
            shape.insert(0, batch);
        }
        shapes.set_output(0, shape)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let mean = (!self.no_mean).then(|| dtypes.input(0)).flatten();
        dtypes.set_output(0, dtypes.output(0).or(mean).unwrap_or(DType::F32))
    }
}

impl Operator for Planar {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Planar {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let image = decode::decode(&self.bytes()?, if self.c == 2 { 3 } else { self.c as usize }, Turn::UnlessJfif)?;
        let ([top, left], shape) = self.crop(image.size)?;
        let mut planes = Scratch::<u8>::new(shape.size())?;
        parallel::for_each_row(&mut planes, shape[2], shape[2], |line, values| {
            let (plane, row) = (line / shape[1], top + line % shape[1]);
            let channel = if image.channels >= 3 && plane < 3 { 2 - plane } else { plane };
            let pixels = image.pixels[(row * image.size[1] + left) * image.channels..].chunks(image.channels);
            values.iter_mut().zip(pixels).for_each(|(value, pixel)| *value = pixel[channel]);
        });
        let (output, operands) = (&mut outputs[0], [&[Tensor::of(&shape, &planes)], inputs].concat());
        let (len, place) = (shape.size() * output.dtype.size(), if output.shape.len() == 4 { self.index } else { 0 });
        let target =
            TensorMut { shape: &shape, dtype: output.dtype, bytes: &mut output.bytes[place as usize * len..][..len] };
        let centred =
            Program::trace(operands.len(), |terms| vec![terms[1..].iter().fold(terms[0], |x, &mean| x - mean)]);
        centred.evaluate(&operands, &mut [target])
    }
}
