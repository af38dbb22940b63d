//! Calls an operator's GPU kernel, or else its CPU kernel on copies.

use std::collections::BTreeSet;
use std::sync::Mutex;

use mxide_cuda::{Session, View};
use mxide_graph::{Context, Op};
use mxide_tensor::{ErrorKind, OwnedTensor, Result, lock};

use crate::profiler;

/// As [`mxide_graph::run`]. An input may be the output that it seeds, or any output of an expression.
pub fn run(gpu: &Session, op: &Op, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
    if outputs.iter().all(|output| output.shape.size() == 0) {
        return Ok(());
    }
    let native = || {
        if let Some(program) = op.expression_for(outputs[0].dtype) {
            return gpu.evaluate(program, inputs, outputs);
        } else if op.is_view() {
            return gpu.copy(&inputs[0], &outputs[0]);
        }
        for (index, output) in outputs.iter().enumerate() {
            op.start_of(index, outputs.len()).map_or(Ok(()), |input| gpu.copy(&inputs[input], output))?;
        }
        op.require_kernel()?.gpu(gpu, context, inputs, outputs)
    };
    match native() {
        Err(error) if error.kind() == ErrorKind::NotImplemented => {
            profiler::through_cpu(op.name(), context.device, || through_cpu(gpu, op, context, inputs, outputs))
        }
        outcome => outcome,
    }
}

fn through_cpu(gpu: &Session, op: &Op, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
    static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let copies: Vec<_> = inputs.iter().map(|input| gpu.download(input)).collect::<Result<_>>()?;
    let mut results: Vec<_> = outputs.iter().map(|output| OwnedTensor::new(output.spec())).collect::<Result<_>>()?;
    let mut targets: Vec<_> = results.iter_mut().map(OwnedTensor::view_mut).collect();
    mxide_graph::run(op, context, &copies.iter().map(OwnedTensor::view).collect::<Vec<_>>(), &mut targets)?;
    if lock(&WARNED).insert(op.name()) {
        eprintln!("mxide: {} has no GPU kernel for this case, so it runs through the CPU", op.name());
    }
    results.iter().zip(outputs).try_for_each(|(result, output)| gpu.write(&result.buffer, output))
}
