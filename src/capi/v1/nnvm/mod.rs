//! `nnvm/c_api.h`, as far as both libraries agree on it.

pub mod graph;
pub mod symbol;

use crate::prelude::{c_uint, c_void};

pub type nn_uint = c_uint;
/// An operator: the same as an `AtomicSymbolCreator`.
pub type OpHandle = *mut c_void;
pub type GraphHandle = *mut c_void;
