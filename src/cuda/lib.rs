//! NVIDIA GPUs. The driver and the libraries are loaded when they are first needed.
//!
//! Each GPU has one stream, on which a [`Session`] queues work. So an operation is over for the engine once it is
//! queued, and memory can be used again as soon as it is freed.
//!
//! Safe code cannot make a GPU touch memory that it does not own. A [`View`] keeps its block alive and lies within it,
//! and each function here that hands an address to the GPU checks its views against the sizes that go with it.

mod api;
mod blas;
mod checks;
mod compiler;
mod convolution;
mod detection;
mod driver;
mod event;
mod expression;
mod indexing;
mod kernel;
mod libraries;
mod memory;
mod normalize;
mod ordering;
mod peers;
mod pinned;
mod pooling;
mod reduce;
mod replay;
mod sampling;
mod scan;
mod session;
mod settings;
mod teams;
mod transpose;
mod view;
mod walk;

pub use compiler::{Function, Launch, Module};
pub use convolution::{GpuEpilogue, Wanted};
pub use detection::{Alignment, Candidates};
pub use driver::{Gpu, gpu_count, has_driver, synchronize_all};
pub use peers::{has_nccl, sum_with_nccl};
pub use pinned::Pinned;
pub use replay::Replays;
pub use session::Session;
pub use view::View;

/// What a kernel returns for a case that the CPU must take over, before it has written anything.
pub fn unsupported<T>() -> mxide_tensor::Result<T> {
    mxide_tensor::bail!(NotImplemented: "it has no GPU kernel for this case")
}
