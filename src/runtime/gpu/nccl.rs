//! Sums across GPUs, by NCCL.

use mxide_cuda::Gpu;
use mxide_engine::{Access, Size};
use mxide_tensor::Result;

use crate::Array;

/// The terms are dense and alike, and each is on a GPU of its own. The sum is beside the first.
pub fn sum_with_nccl(terms: Vec<Array>) -> Result<Array> {
    let total = Array::new(terms[0].spec().clone(), terms[0].device())?;
    let access = Access::new(terms.iter().map(Array::var), [total.var()]);
    let target = total.clone();
    mxide_engine::push(access, Size::Small, move || {
        let view = |term: &Array| Gpu::get(term.device())?.session(|session| term.on_gpu(session));
        let terms: Vec<_> = terms.iter().map(view).collect::<Result<_>>()?;
        let target = Gpu::get(target.device())?.session(|session| target.on_gpu_to_write(session, true))?;
        mxide_cuda::sum_with_nccl(&terms, &target)
    })?;
    Ok(total)
}
