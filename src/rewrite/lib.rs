//! Rewrites of a user's symbol: partitioning, mixed precision and quantization.
//!
//! Each works on a [`Draft`], and leaves the symbol that it was given as it is.

pub mod backend;
mod draft;
mod mkldnn;
pub mod partition;
pub mod precision;
pub mod quantize;

pub use draft::{Draft, Node, Port};

pub type NameSet<'a> = rustc_hash::FxHashSet<&'a str>;
