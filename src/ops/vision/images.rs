//! What the operators on batches of images share.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;

/// What is known of an input that must be a batch of images.
pub fn input(shapes: &mut Shapes, index: usize) -> Result<Option<Shape>> {
    let Some(shape) = shapes.partial_input(index) else { return Ok(None) };
    ensure!(shape.len() == 4, "images must have the axes (batch, channel, height, width), but have shape {shape}");
    Ok(Some(shape))
}

pub fn resized(images: &Shape, [height, width]: [usize; 2]) -> Shape {
    [images[0], images[1], height, width].into()
}

/// A parameter that holds a value for the height and one for the width, neither less than `least`.
pub fn pair(name: &str, dims: &Dims, least: i64) -> Result<[usize; 2]> {
    ensure!(dims.len() == 2, "{name} must have 2 values, but is {dims}");
    dims.sizes(name, least).map(|sizes| [sizes[0], sizes[1]])
}

/// As [`pair`], for a parameter whose further values MXNet drops.
pub fn first_pair(name: &str, dims: &Dims, least: i64) -> Result<[usize; 2]> {
    pair(name, &Dims(dims.iter().copied().take(2).collect()), least)
}

/// The output has the first input's type. The others have it too, unless they say otherwise.
pub fn dtypes_of_first(dtypes: &mut DTypes) -> Result<()> {
    (1..dtypes.input_count()).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
    dtypes.same([0], [0])
}

/// A value in a type that is precise enough for the steps of a composite.
pub fn widened(graph: &mut Graph, value: Value) -> Value {
    graph.cast(value, graph.dtype(value).as_float())
}

pub fn positive(name: &str, count: i32) -> Result<usize> {
    ensure!(count > 0, "{name} must be positive, not {count}");
    Ok(count as usize)
}

/// MXNet lists the inputs of a few operators as symbols only, though they take arrays too.
#[allow(clippy::ptr_arg, reason = "it is passed to OpDef::listed_as")]
pub fn list_as_symbols(arguments: &mut Vec<Field>) {
    for input in arguments.iter_mut().filter(|field| field.type_text == "NDArray-or-Symbol") {
        input.type_text = "Symbol".into();
    }
}
