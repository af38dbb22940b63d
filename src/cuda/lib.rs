//! NVIDIA GPUs. The driver and the libraries are loaded when they are first needed.
//!
//! Each GPU has one stream, on which a [`Session`] queues work. So an operation is over for the engine once it is
//! queued, and memory can be used again as soon as it is freed.

mod blas;
mod compiler;
mod convolution;
mod driver;
mod formula;
mod indexing;
mod kernel;
mod libraries;
mod memory;
mod pooling;
mod replay;
mod session;
mod view;

pub use compiler::{Function, Launch, Module};
pub use convolution::Wanted;
pub use driver::{Gpu, gpu_count, has_driver, synchronize_all};
pub use memory::{GpuBuffer, pinned};
pub use replay::Replays;
pub use session::Session;
pub use view::View;

/// What a kernel returns for a case that the CPU must take over, before it has written anything.
pub fn unsupported<T>() -> mxide_tensor::Result<T> {
    mxide_tensor::bail!(NotImplemented: "it has no GPU kernel for this case")
}
