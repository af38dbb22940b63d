//! What the operators' declarations have in common. Their tensors come first, and then ranges of one f32 each.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_graph::{Registry, infer_leading};

pub fn with_range() -> Names {
    Names::of(&["output", "min_output", "max_output"])
}

/// The range that two optional parameters give.
pub fn calibration(low: Option<f32>, high: Option<f32>) -> Option<[f32; 2]> {
    Some([low?, high?])
}

pub fn attr<'a>(op: &'a Op, key: &str) -> Option<&'a str> {
    op.source()?.1.get(key).map(|text| text.trim())
}

/// The parameters of a float operator, which its quantized version shares.
pub fn fields_of(name: &str) -> Vec<Field> {
    let arguments = Registry::global().find(name).map(OpDef::arguments).unwrap_or_default();
    arguments.into_iter().filter(|argument| !argument.type_text.starts_with("NDArray")).collect()
}

/// Shapes the inputs after the first `tensors`, and the outputs after the first.
pub fn range_shapes(shapes: &mut Shapes, tensors: usize) -> Result<()> {
    (tensors..shapes.input_count()).try_for_each(|input| shapes.set_input(input, [1]))?;
    (1..shapes.output_count()).try_for_each(|output| shapes.set_output(output, [1]))
}

/// For an operator whose tensors all have one shape.
pub fn same_shapes(shapes: &mut Shapes, tensors: usize) -> Result<()> {
    shapes.same(0..tensors, [0])?;
    range_shapes(shapes, tensors)
}

/// Applies a float operator's rule to its own inputs and its first `outputs`.
pub fn shapes_of(float: &Op, shapes: &mut Shapes, outputs: usize) -> Result<()> {
    infer_leading(shapes, (float.input_count(), outputs), |inputs, leading, numpy| {
        let mut all = leading.to_vec();
        all.resize(float.output_count(), None);
        float.infer(inputs, &mut all, numpy)?;
        leading.clone_from_slice(&all[..outputs]);
        Ok(())
    })
}

/// The type of an input that must be of bytes. They are signed unless they are known not to be.
pub fn byte_input(dtypes: &mut DTypes, input: usize) -> Result<DType> {
    dtypes.suggest_input(input, Some(DType::I8));
    let dtype = dtypes.input(input).unwrap_or(DType::I8);
    ensure!(matches!(dtype, DType::I8 | DType::U8), "input {input} must be int8 or uint8, but is {dtype}");
    Ok(dtype)
}

/// The type that holds the levels of all the first inputs.
pub fn common_bytes(dtypes: &mut DTypes, count: usize) -> Result<DType> {
    let all: Vec<_> = (0..count).map(|input| byte_input(dtypes, input)).collect::<Result<_>>()?;
    Ok(if all.contains(&DType::I8) { DType::I8 } else { DType::U8 })
}

/// Types the first output. The others are f32, and so are the inputs from `first_float` on.
pub fn remaining_dtypes(dtypes: &mut DTypes, first_float: usize, output: DType) -> Result<()> {
    (first_float..dtypes.input_count()).try_for_each(|input| dtypes.set_input(input, DType::F32))?;
    (1..dtypes.output_count()).try_for_each(|output| dtypes.set_output(output, DType::F32))?;
    dtypes.set_output(0, output)
}
