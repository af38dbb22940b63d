//! What happens to a layer's results while they are still in registers.
//!
//! An [`Epilogue`] is a list of [`PostOp`]s. Every kernel hands its sums to an [`Output`], which applies them and stores.

mod convert;
mod gate;
mod output;

pub(crate) use convert::{ROUNDER, store_as};
pub use convert::{Term, to_byte};
pub use gate::Gate;
pub(crate) use output::Block;
pub use output::Output;

use crate::expression::Program;

/// One step of an epilogue. A column is an output channel.
#[derive(Clone, Copy)]
pub enum PostOp<'a, T> {
    /// Adds a value for each column.
    Bias(&'a [T]),
    /// Multiplies by a value for each column.
    Scale(&'a [T]),
    /// Both of those, with one rounding.
    ScaleAndBias(&'a [T], &'a [T]),
    /// Adds an array that is laid out as the output is, such as a residual.
    Add(&'a [T]),
    /// As [`Add`](Self::Add), for an array of another type. For f32 only.
    AddConverted(Term<'a>),
    /// Multiplies by an array that is laid out as the output is.
    Multiply(&'a [T]),
    /// Between a lower and an upper bound, which covers ReLU.
    Clamp(T, T),
    /// With a slope for each column.
    LeakyRelu(&'a [T]),
    /// For f32 only.
    Gate(Gate<T>),
    /// Any function of one value that [can map tiles](Program::can_map_tiles). For f32 only.
    Map(&'a Program),
}

#[derive(Clone)]
pub struct Epilogue<'a, T> {
    /// Whether the output's old contents count as a part of the sums.
    pub accumulate: bool,
    pub post_ops: Vec<PostOp<'a, T>>,
}

impl<T> Default for Epilogue<'_, T> {
    fn default() -> Self {
        Self { accumulate: false, post_ops: Vec::new() }
    }
}

impl<'a, T> FromIterator<PostOp<'a, T>> for Epilogue<'a, T> {
    fn from_iter<I: IntoIterator<Item = PostOp<'a, T>>>(post_ops: I) -> Self {
        Self { accumulate: false, post_ops: post_ops.into_iter().collect() }
    }
}

impl<'a, T> Epilogue<'a, T> {
    /// Adds the sums to the output if `accumulate` says so, and does no more.
    pub fn accumulating(accumulate: bool) -> Self {
        Self { accumulate, ..Self::default() }
    }

    pub fn with_bias(bias: Option<&'a [T]>) -> Self {
        bias.map(PostOp::Bias).into_iter().collect()
    }
}
