//! Arithmetic on 8-bit integers. Products are summed exactly, whatever the instruction set.

mod convolution;
mod operand;
mod pooling;
mod rescale;
#[cfg(test)]
mod tests;

pub use convolution::{Int8Plan, Int8Weights, Int8WeightsKey};
pub use pooling::max_pool;
pub use rescale::{extremes, rescale};
