//! Checks regions where they are, on a GPU.

use mxide_graph::prelude::*;

/// Waits to see that the CPU would accept every region. If it would not, it takes over and says why.
pub fn require_valid(gpu: &Session, how: &Alignment, inputs: &[View], pooled: &Shape) -> Result<()> {
    let batch = inputs[0].shape[0] as f64;
    let regions = &inputs[1];
    if how.samples as f64 > how.most_samples {
        return unsupported();
    }
    let is_valid_side = |start: Expr, end: Expr, bins: usize| {
        let extent = end * how.scale - start * how.scale;
        let is_finite = start.abs().lt(f64::INFINITY) * end.abs().lt(f64::INFINITY);
        let runs_forwards = if how.is_aligned { extent.ge(0.0) } else { 1.0.into() };
        let is_modest = if how.samples == 0 { (extent / bins as f64).le(how.most_samples) } else { 1.0.into() };
        is_finite * runs_forwards * is_modest
    };
    let columns = [0, 1, 2, 3, 4].map(|column| regions.slice(1, column, 1));
    let are_valid =
        gpu.compute(&columns[0].shape, DType::Bool, columns.each_ref(), |[image, left, top, right, bottom]| {
            let is_region =
                image.lt(batch) * is_valid_side(top, bottom, pooled[2]) * is_valid_side(left, right, pooled[3]);
            // A negative image marks a row as padding.
            image.le(-1.0) + is_region
        })?;
    gpu.require(&are_valid, |is_valid| is_valid)
}
