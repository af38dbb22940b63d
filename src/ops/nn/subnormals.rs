//! The dead filters of trained models decay to subnormal numbers, each use of which costs as much as fifty others.

use mxide_engine::FlushSubnormals;
use mxide_tensor::DType;

/// While this lives, a layer in f32 takes numbers under 1.2e-38 for 0. The caller's own mode comes back afterwards.
#[must_use]
pub fn flushed(dtype: DType) -> Option<FlushSubnormals> {
    (dtype == DType::F32).then(FlushSubnormals::new)
}
