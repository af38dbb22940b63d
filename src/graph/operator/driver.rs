//! Calls a kernel, and handles what is the same for all of them: views, seeds, empty results and rare types.

use mxide_kernels::strided::copy;
use mxide_tensor::{DType, OwnedTensor, Result, Spec, Tensor, TensorMut};

use super::{Context, Op, Operands};

/// Runs an operator. `outputs` ends with its mutated inputs, and only an input's `held_by` may overlap one.
pub fn run(op: &Op, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
    if outputs.iter().all(|output| output.bytes.is_empty()) {
        return Ok(());
    }
    if let Some(program) = op.expression_for(outputs[0].dtype) {
        return program.evaluate(inputs, outputs);
    }
    let count = outputs.len();
    let is_view = op.is_view();
    for (index, output) in outputs.iter_mut().enumerate() {
        let start = if is_view { Some(0) } else { op.start_of(index, count) };
        if let Some(input) = start.map(|input| inputs[input]).filter(|input| input.held_by != Some(index)) {
            copy(input, output);
        }
    }
    if is_view {
        return Ok(());
    }
    let kernel = op.require_kernel()?;
    let widen: fn(DType) -> DType = match kernel.operands() {
        Operands::Floats => DType::as_float,
        Operands::Numbers => DType::as_number,
        Operands::Any => return kernel.cpu(context, inputs, outputs),
    };
    let mut dtypes = inputs.iter().map(|input| input.dtype).chain(outputs.iter().map(|output| output.dtype));
    if dtypes.all(|dtype| widen(dtype) == dtype) {
        kernel.cpu(context, inputs, outputs)
    } else {
        run_widened(op, context, inputs, outputs, widen)
    }
}

fn run_widened(
    op: &Op,
    context: &Context,
    inputs: &[Tensor],
    outputs: &mut [TensorMut],
    widen: fn(DType) -> DType,
) -> Result<()> {
    let stand_in = |tensor: Tensor, has_contents: bool| {
        if widen(tensor.dtype) == tensor.dtype || tensor.held_by.is_some() {
            return Ok(None);
        }
        let mut wide = OwnedTensor::new(Spec::new(tensor.shape, widen(tensor.dtype)))?;
        if has_contents {
            copy(tensor, &mut wide.view_mut());
        }
        Ok(Some(wide))
    };
    let is_seeded = |index| op.start_of(index, outputs.len()).is_some();
    let wide_inputs: Vec<_> = inputs.iter().map(|&input| stand_in(input, true)).collect::<Result<_>>()?;
    let wide_outputs = outputs.iter().enumerate().map(|(index, output)| stand_in(output.view(), is_seeded(index)));
    let mut wide_outputs: Vec<_> = wide_outputs.collect::<Result<_>>()?;

    let inputs = inputs.iter().zip(&wide_inputs);
    let inputs: Vec<_> = inputs
        .map(|(&input, wide)| wide.as_ref().map_or(Tensor { dtype: widen(input.dtype), ..input }, OwnedTensor::view))
        .collect();
    let pairs = outputs.iter_mut().zip(&mut wide_outputs);
    let mut targets: Vec<_> =
        pairs.map(|(output, wide)| wide.as_mut().map_or(output.reborrow(), OwnedTensor::view_mut)).collect();
    op.require_kernel()?.cpu(context, &inputs, &mut targets)?;

    for (output, wide) in outputs.iter_mut().zip(&wide_outputs) {
        if let Some(wide) = wide {
            copy(wide.view(), output);
        }
    }
    Ok(())
}
