//! `libmxnet.so` with the interface of MXNet 0.12.1, from 2017: its prototypes, its version and its descriptions of the
//! operators. The functions that have not changed since, and those that came later, are the 1.9.1 library's.
//!
//! # Safety
//! As for that library.

#![allow(non_snake_case, non_camel_case_types)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "the contract is stated once, above")]

mod registry;
mod revised;

#[path = "../v1/last_error.rs"]
mod last_error;
#[path = "../v1/mx/mod.rs"]
mod mx;
#[path = "../v1/mxide.rs"]
mod mxide;
#[path = "../v1/nnvm/mod.rs"]
mod nnvm;
#[path = "../v1/packed.rs"]
mod packed;
#[path = "../v1/predict.rs"]
mod predict;
#[path = "../v1/prelude.rs"]
mod prelude;

use mxide_capi_core::registry::Abi;

const VERSION: i32 = 1201;
static ABI: Abi = Abi { listed: registry::listed, arguments: registry::arguments };
