//! All of the C API that does not depend on a prototype, compiled once for both libraries.
//!
//! An exported function reads its arguments with [`boundary`], and passes them to a safe function of one of the modules
//! below. What is `unsafe` here beyond `boundary` calls back into the host, or shares memory with it.

pub mod arrays;
pub mod autograd;
pub mod backends;
pub mod boundary;
pub mod cached_op;
pub mod description;
pub mod dlpack;
pub mod engine;
pub mod executor;
pub mod extension;
pub mod foreign;
pub mod functions;
pub mod graphs;
pub mod imperative;
pub mod inference;
pub mod iterators;
pub mod kvstore;
pub mod library;
pub mod packed;
pub mod predict;
pub mod profiler;
pub mod records;
pub mod registry;
pub mod rewrite;
pub mod rtc;
pub mod shared_memory;
pub mod simple_bind;
pub mod sparse;
pub mod symbols;
#[allow(non_camel_case_types)]
pub mod types;

#[global_allocator]
static ALLOCATOR: mxide_tensor::Allocator = mxide_tensor::Allocator;
