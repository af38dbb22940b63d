//! Arithmetic on 8-bit integers. Products are summed exactly in 32 bits, whatever the instruction set.

mod convolution;
mod micro;
mod operand;
mod pack;
mod pooling;
mod rescale;
#[cfg(test)]
mod tests;
mod tile;

pub use convolution::{Epilogue, convolve};
pub use pack::Filters;
pub use pooling::max_pool;
pub use rescale::{Term, extremes, rescale};
