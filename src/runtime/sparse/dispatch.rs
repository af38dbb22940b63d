//! Schedules an operator of which some input or output is sparse.

use mxide_engine::{Access, Size};
use mxide_graph::fusion::Purpose;
use mxide_graph::{Context, Op, SparseCall};
use mxide_tensor::{Result, Spec};

use super::store::Loaded;
use crate::Array;
use crate::profiler::Watch;

/// `targets` are the outputs, then the mutated inputs.
pub fn dispatch(op: &Op, context: Context, inputs: Vec<Array>, targets: Vec<Array>) -> Result<()> {
    let kernel = op.sparse_kernel(&inputs.iter().map(Array::stored).collect::<Vec<_>>())?;
    let Some(run) = kernel.run else { return through_dense(op, context, inputs, targets) };
    let written = targets.iter().map(Array::var).chain(context.random.iter().map(|source| &source.var));
    let (access, watch, op) = (Access::new(inputs.iter().map(Array::var), written), Watch::of(op), op.clone());
    // The work follows the stored values, and how many those are is not known yet.
    mxide_engine::push(access, Size::Small, move || {
        let execute = || {
            let loaded: Vec<_> = inputs.iter().map(Array::load).collect::<Result<_>>()?;
            let operands: Vec<_> = loaded.iter().map(Loaded::operand).collect();
            let specs: Vec<Spec> = targets.iter().map(|target| target.spec().clone()).collect();
            let outcomes = run(&SparseCall { op: &op, context: &context, inputs: &operands, outputs: &specs })?;
            drop(loaded);
            let mut pairs = outcomes.into_iter().zip(&targets);
            pairs.try_for_each(|(outcome, array)| array.store(outcome, &inputs))
        };
        watch.run(context.device, &execute).map_err(|error| op.blame(error, ""))
    })
}

fn through_dense(op: &Op, context: Context, inputs: Vec<Array>, targets: Vec<Array>) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(Array::to_dense).collect::<Result<_>>()?;
    let (outputs, mutated) = targets.split_at(targets.len() - op.mutated().len());
    let stand_in = |array: &Array| match array.format().is_sparse() {
        true => Array::new(array.spec().clone(), array.device()),
        false => Ok(array.clone()),
    };
    let stand_ins: Vec<_> = outputs.iter().map(stand_in).collect::<Result<_>>()?;
    let updated: Vec<_> = op.mutated().iter().map(|&input| inputs[input].clone()).collect();
    crate::dispatch::dispatch_dense(
        Purpose::Training,
        op,
        context,
        inputs.into(),
        stand_ins.iter().cloned().collect(),
    )?;
    let results = stand_ins.into_iter().chain(updated).zip(outputs.iter().chain(mutated));
    for (result, array) in results.filter(|(_, target)| target.format().is_sparse()) {
        let (target, op) = (array.clone(), op.clone());
        mxide_engine::push(Access::new([result.var()], [array.var()]), Size::Small, move || {
            let dense = result.read_dense(|dense| mxide_tensor::OwnedTensor::converted(dense, dense.dtype));
            target.write_dense(dense?).map_err(|error| op.blame(error, ""))
        })?;
    }
    Ok(())
}

impl Array {
    /// Itself if it is dense, or else a dense copy.
    pub fn to_dense(&self) -> Result<Self> {
        if !self.format().is_sparse() {
            return Ok(self.clone());
        }
        let dense = Self::new(self.spec().clone(), self.device())?;
        let (source, target) = (self.clone(), dense.clone());
        mxide_engine::push(Access::new([self.var()], [dense.var()]), Size::Small, move || {
            target.write_dense(source.load()?.operand().sparse()?.to_dense()?)
        })?;
        Ok(dense)
    }
}
