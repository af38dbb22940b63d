//! Elementwise formulas.
//!
//! A formula is ordinary Rust over [`Expr`], traced once into a [`Program`]. That one program is the CPU loop, is
//! differentiated, is joined to its neighbours when a graph is fused, and is printed as CUDA source.

mod cuda;
mod derivative;
mod evaluate;
mod expr;
mod primitive;
mod program;

pub(crate) use evaluate::MAPPED_AT_ONCE;
pub use expr::{Expr, select};
pub use primitive::{Binary, Unary};
pub use program::{Program, Step};
