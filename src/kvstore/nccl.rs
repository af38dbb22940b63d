//! How the `nccl` store adds the gradients of several GPUs.

use std::collections::BTreeSet;

use mxide_runtime::{Array, NDArray, has_nccl, sum_with_nccl};
use mxide_tensor::{DType, Result};

/// `None` where NCCL is not installed, or cannot take these terms. They are then copied to one device.
pub fn sum(terms: &[NDArray]) -> Result<Option<NDArray>> {
    let terms: Vec<_> = terms.iter().map(NDArray::array).collect::<Result<_>>()?;
    let spec = terms[0].spec();
    let are_alike = terms.iter().all(|term| term.is_on_gpu() && term.spec() == spec);
    let gpus: BTreeSet<_> = terms.iter().map(Array::device).map(|device| device.id()).collect();
    let are_apart = gpus.len() > 1 && gpus.len() == terms.len();
    if !are_alike || !are_apart || spec.dtype == DType::Bool || !has_nccl() {
        return Ok(None);
    }
    Ok(Some(sum_with_nccl(terms)?.into()))
}
