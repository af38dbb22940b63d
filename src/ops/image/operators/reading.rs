//! Decodes images from memory and from files.

use mxide_graph::prelude::*;
use mxide_runtime::{Array, Mode, NDArray, Procedural, Procedure, files};
use mxide_tensor::Device;

use crate::decode::{self, Turn};

/// OpenCV's flag may have a bit that says to ignore the orientation.
fn turn_of(flag: i32) -> Turn {
    const IGNORE_ORIENTATION: i32 = 128;
    if flag & IGNORE_ORIENTATION == 0 { Turn::UnlessJfif } else { Turn::Never }
}

fn shape_of(bytes: &[u8], flag: i32) -> Result<Shape> {
    ensure!(flag >= 0, "flag must be 0 for grey or 1 for colour, but is {flag}");
    let [height, width] = decode::size(bytes, turn_of(flag))?;
    Ok([height, width, if flag == 0 { 1 } else { 3 }].into())
}

fn decode_into(bytes: &[u8], flag: i32, to_rgb: bool, output: &mut TensorMut) -> Result<()> {
    let mut image = decode::decode(bytes, output.shape[2], turn_of(flag))?;
    ensure!(image.size == output.shape[..2], "the image does not have the shape {} of its array", output.shape);
    if !to_rgb {
        image.pixels.chunks_exact_mut(image.channels).for_each(<[u8]>::reverse);
    }
    output.bytes.copy_from_slice(&image.pixels);
    Ok(())
}

operator! {
    /// Decodes the bytes of a JPEG, PNG, BMP or TIFF file to an array of height, width and channels.
    "_cvimdecode" | "_npi_cvimdecode" ("buf") => pub struct Decode {
        /// 0 for grey, or 1 for colour.
        flag: i32 = 1,
        /// Order the channels as RGB, instead of BGR.
        to_rgb: bool = true,
    }
}

impl Signature for Decode {
    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_input(0, DType::U8)?;
        dtypes.set_output(0, DType::U8)
    }
}

impl Operator for Decode {
    fn compute(&self) -> Compute<'_> {
        Compute::Dynamic(self)
    }
}

impl Dynamic for Decode {
    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        Ok(vec![shape_of(inputs[0].bytes, self.flag)?])
    }
}

impl Kernel for Decode {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        decode_into(inputs[0].bytes, self.flag, self.to_rgb, &mut outputs[0])
    }
}

params! {
    struct Read {
        /// The file's path.
        filename: String,
        /// 0 for grey, or 1 for colour.
        flag: i32 = 1,
        /// Order the channels as RGB, instead of BGR.
        to_rgb: bool = true,
    }
}

pub fn read() -> OpDef {
    let summary = "Reads a JPEG, PNG, BMP or TIFF file as an array of height, width and channels.";
    OpDef::new("_cvimread _npi_cvimread", summary, &[], |read: Read| Procedural::new(read))
}

impl Signature for Read {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::U8)
    }
}

/// The file is read during the call, since the caller may remove it straight after.
impl Procedure for Read {
    fn call(&self, _: Mode, _: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let bytes = files::read(&mxide_tensor::names::to_path(&self.filename))?;
        let decode = || -> Result<_> {
            let mut image = OwnedTensor::new(Spec::new(shape_of(&bytes, self.flag)?, DType::U8))?;
            decode_into(&bytes, self.flag, self.to_rgb, &mut image.view_mut())?;
            Ok(vec![Array::holding(image, Device::CPU).into()])
        };
        decode().map_err(|error| error.within(&self.filename))
    }
}
