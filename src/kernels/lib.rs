//! CPU arithmetic on plain slices, threaded, and vectorised for the processor that it finds at run time.

pub mod attention;
pub mod convolution;
pub mod epilogue;
pub mod expression;
pub mod gemm;
pub mod int8;
mod isa;
mod maths;
pub mod normalize;
pub mod pooling;
mod precision;
pub mod random;
pub mod reduce;
pub mod sliding;
pub mod softmax;
pub mod strided;
#[cfg(test)]
mod testing;
mod transpose;
mod twister;
mod vector;

pub use isa::{Isa, with_best_isa};
pub use maths::Maths;
pub use mxide_engine::parallel;
pub use precision::Precision;
