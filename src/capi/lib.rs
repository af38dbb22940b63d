//! `libmxnet.so`: thin C functions over the safe crates. Each public module is one header.
//!
//! Every function has the same contract, which its `SAFETY` comments call the header's: a pointer is null, or valid for
//! what its type and the neighbouring count say. Handles may be anything, since they are checked.

#![cfg_attr(has_alloc_error_hook, feature(alloc_error_hook))]
#![allow(non_snake_case, non_camel_case_types, non_upper_case_globals)]
#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

mod boundary;
mod extension;
mod foreign;
#[cfg(feature = "legacy")]
#[path = "legacy/registry.rs"]
mod legacy_registry;
pub mod mx;
pub mod mxide;
pub mod nnvm;
pub mod predict;
mod registry;
