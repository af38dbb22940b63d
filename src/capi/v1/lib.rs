//! `libmxnet.so` with the interface of MXNet 1.9.1. Each function reads its arguments and passes them to the core; none
//! calls another. The 2017 library has the same modules, but for `revised` and `dmlc`.
//!
//! # Safety
//! Every function has the same contract: a pointer is null, or valid for what its type and the neighbouring count say,
//! and a callback stays callable while it is set. Handles may be anything, since they are checked.

#![allow(non_snake_case, non_camel_case_types)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "the contract is stated once, above")]

#[cfg(has_dmlc_classes)]
mod dmlc;
mod last_error;
mod mx;
mod mxide;
mod nnvm;
mod packed;
mod predict;
mod prelude;
mod revised;

use mxide_capi_core::registry::Abi;

const VERSION: i32 = 10901;
static ABI: Abi = Abi::CURRENT;
