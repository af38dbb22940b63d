//! `mxnet/c_api.h`, as far as both libraries agree on it.

pub mod autograd;
pub mod backends;
pub mod cached_op;
pub mod cluster;
pub mod custom;
pub mod engine;
pub mod executor;
pub mod functions;
pub mod gpu;
pub mod imperative;
pub mod inference;
pub mod interchange;
pub mod iterators;
pub mod kvstore;
pub mod library;
pub mod ndarray;
pub mod ndarray_files;
pub mod operators;
pub mod profiler;
pub mod recordio;
pub mod rewrite;
pub mod simple_bind;
pub mod sparse;
pub mod symbol;
pub mod symbol_attrs;
pub mod symbol_files;
