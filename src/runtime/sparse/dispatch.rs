//! Schedules an operator of which some input or output is sparse.

use mxide_engine::{Access, Size};
use mxide_graph::{Context, Op, Outcome, SparseCall};
use mxide_tensor::{Result, Spec};

use super::store::Loaded;
use crate::profiler::Watch;
use crate::{Array, Request};

/// `targets` are the outputs, then the mutated inputs.
pub fn dispatch(op: &Op, context: Context, inputs: Vec<Array>, targets: Vec<(Array, Request)>) -> Result<()> {
    let kernel = op.sparse_kernel(&inputs.iter().map(Array::stored).collect::<Vec<_>>())?;
    let Some(run) = kernel.run else { return through_dense(op, context, inputs, targets) };
    let written = targets.iter().map(|target| target.0.var()).chain(context.random.iter().map(|source| &source.var));
    let (access, watch, op) = (Access::new(inputs.iter().map(Array::var), written), Watch::of(op), op.clone());
    // The work follows the stored values, and how many those are is not known yet.
    mxide_engine::push(access, Size::Small, move || {
        let execute = || {
            let loaded: Vec<_> = inputs.iter().map(Array::load).collect::<Result<_>>()?;
            let operands: Vec<_> = loaded.iter().map(Loaded::operand).collect();
            let specs: Vec<Spec> = targets.iter().map(|target| target.0.spec().clone()).collect();
            let outcomes = run(&SparseCall { op: &op, context: &context, inputs: &operands, outputs: &specs })?;
            drop(loaded);
            let mut pairs = outcomes.into_iter().zip(&targets);
            pairs.try_for_each(|(outcome, (array, request))| array.store(outcome, *request, &inputs))
        };
        watch.run(context.device, &execute).map_err(|error| op.blame(error, ""))
    })
}

fn through_dense(op: &Op, context: Context, inputs: Vec<Array>, targets: Vec<(Array, Request)>) -> Result<()> {
    let inputs: Vec<_> = inputs.iter().map(Array::to_dense).collect::<Result<_>>()?;
    let (outputs, mutated) = targets.split_at(targets.len() - op.mutated().len());
    let stand_in = |(array, request): &(Array, Request)| match array.format().is_sparse() {
        true => Array::new(array.spec().clone(), array.device()).map(|dense| (dense, Request::Write)),
        false => Ok((array.clone(), *request)),
    };
    let stand_ins: Vec<_> = outputs.iter().map(stand_in).collect::<Result<_>>()?;
    let updated: Vec<_> = op.mutated().iter().map(|&input| inputs[input].clone()).collect();
    crate::dispatch::dispatch_dense(op, context, inputs.into(), stand_ins.iter().cloned().collect())?;
    let results = stand_ins.into_iter().map(|result| result.0).chain(updated).zip(outputs.iter().chain(mutated));
    for (result, (array, request)) in results.filter(|(_, target)| target.0.format().is_sparse()) {
        let (target, request, op) = (array.clone(), *request, op.clone());
        mxide_engine::push(Access::new([result.var()], [array.var()]), Size::Small, move || {
            let dense = result.read_dense(|dense| mxide_tensor::OwnedTensor::converted(dense, dense.dtype));
            target.store(Outcome::Dense(dense?), request, &[]).map_err(|error| op.blame(error, ""))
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
