//! Elementwise expressions.
//!
//! An expression is ordinary Rust over [`Expr`], traced once into a [`Program`]. That one program is the CPU loop, is
//! differentiated, is joined to its neighbours when a graph is fused, and is printed as CUDA source.

mod bytecode;
mod cuda;
mod derivative;
mod evaluate;
mod expr;
mod machine;
mod opcode;
mod primitive;
mod program;
#[cfg(test)]
mod tests;
mod width;

pub(crate) use evaluate::MOST_MAPPED;
pub use expr::{Expr, select};
pub use primitive::{Binary, Unary};
pub use program::{Program, Step};
