//! `mxnet/c_api.h`.

pub mod types;

pub mod absent;
pub mod autograd;
pub mod cached_op;
pub mod executor;
pub mod imperative;
pub mod inference;
pub mod library;
pub mod ndarray;
pub mod ndarray_files;
pub mod operators;
pub mod simple_bind;
pub mod symbol;
pub mod symbol_attrs;
pub mod symbol_files;
