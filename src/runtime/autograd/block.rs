//! Makes the several records of a hybridized block count as one.

use mxide_graph::prelude::*;

use super::record;
use crate::NDArray;

/// Passes its first inputs on, and depends on all of them.
pub(super) struct BlockEnd;

impl GivenOutputs for BlockEnd {}

impl Operator for BlockEnd {
    fn compute(&self) -> Compute<'_> {
        Compute::Recorded
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        for output in 0..g.output_count() {
            if g.has_grad(output) {
                g.set(output, |g| Ok(g.grad(output)))?;
            }
        }
        Ok(())
    }
}

/// From now on a backward pass from any of the outputs goes through the whole block, as it would through one plan. It
/// gives a gradient to each of the inputs, if only of zeros, and updates all moving statistics.
pub(crate) fn end_block(inputs: &[&NDArray], outputs: &[NDArray]) -> Result<()> {
    let results = outputs.to_vec();
    let sources: Vec<_> = results.iter().chain(inputs.iter().copied()).collect();
    record(&Op::internal("", BlockEnd), &sources, &Vec::from_iter(outputs))
}
