//! The `_cv*` and `_image_*` operators.

mod border;
mod colours;
mod geometry;
mod planar;
mod reading;
mod tensors;

use mxide_graph::prelude::*;

use crate::Image;

pub fn operators() -> Vec<OpDef> {
    let arrays_only = [reading::Decode::def(), geometry::ResizeTo::def(), border::Border::def()];
    let arrays_only = arrays_only.map(|def| def.listed_as(|arguments| arguments[0].type_text = "NDArray".into()));
    let single = [reading::read(), planar::Planar::def(), tensors::ToTensor::def(), tensors::Normalize::def()];
    arrays_only.into_iter().chain(single).chain(geometry::operators()).chain(colours::operators()).collect()
}

/// The first input's shape once its rank is known, which is that of an image or, if `may_be_batch`, of several.
fn images(shapes: &Shapes, may_be_batch: bool) -> Result<Option<Shape>> {
    let Some(shape) = shapes.partial_input(0) else { return Ok(None) };
    let batch = if may_be_batch { ", or 4 for a batch" } else { "" };
    let fits = shape.len() == 3 || may_be_batch && shape.len() == 4;
    ensure!(fits, "an image must have 3 dimensions{batch}, but the shape is {shape}");
    Ok(Some(shape))
}

/// Keeps an image whose size the parameters choose within the limit on pixels. It may have none.
fn check_growth(size: [usize; 2]) -> Result<()> {
    if size.contains(&0) || size.contains(&UNKNOWN) { Ok(()) } else { Image::check_size(size) }
}

fn check_channels(shape: &Shape, axis: usize) -> Result<()> {
    ensure!(matches!(shape[axis], 1 | 3 | UNKNOWN), "axis {axis} must hold 1 or 3 channels, but the shape is {shape}");
    Ok(())
}

/// The shape rule of an operator that changes one grey or RGB image.
fn same_image(shapes: &mut Shapes) -> Result<()> {
    shapes.all_same()?;
    images(shapes, false)?.map_or(Ok(()), |shape| check_channels(&shape, 2))
}

/// Sets each element to the nearest value that its type has.
fn store_saturated(output: &mut TensorMut, values: &mut [f64]) {
    let (low, high) = match output.dtype {
        DType::U8 => (0.0, 255.0),
        DType::I8 => (-128.0, 127.0),
        _ => (f64::NEG_INFINITY, f64::INFINITY),
    };
    if !output.dtype.is_float() {
        values.iter_mut().for_each(|value| *value = value.round_ties_even().clamp(low, high));
    }
    output.store(values);
}
