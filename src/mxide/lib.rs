//! MXNet's arrays, operators, symbols and checkpoints, for Rust programs. Nothing needs to be set up.
//!
//! Operators have MXNet's names, and take their parameters as it writes them:
//!
//! ```
//! use mxide::{Array, autograd, op};
//!
//! let x = Array::from_slice(&[1, 2], &[3f32, 4.0])?;
//! let weight = Array::from_slice(&[1, 2], &[10f32, 1.0])?;
//! weight.attach_grad()?;
//! let dense = op("FullyConnected").param("num_hidden", 1).param("no_bias", true);
//! let y = autograd::record(|| dense.call(&[&x, &weight]))?;
//! assert_eq!(y.to_vec::<f32>()?, [34.0]);
//!
//! y.backward()?;
//! assert_eq!(weight.grad().unwrap().to_vec::<f32>()?, [3.0, 4.0]);
//! # Ok::<(), mxide::Error>(())
//! ```
//!
//! Calls return before their work is done. An error that the data causes is reported when a result is read.
#![warn(missing_docs)]

mod array;
pub mod autograd;
mod operator;
mod predictor;
mod symbol;

pub use array::{Array, load_params, save_params};
pub use mxide_engine::set_thread_count;
use mxide_graph::Registry;
pub use mxide_tensor::{DType, Device, Element, Error, Result};
pub use operator::{Operator, op};
pub use predictor::Predictor;
pub use symbol::{Block, Symbol};

/// Lists the operators on first use.
fn registry() -> &'static Registry {
    Registry::install(|| mxide_ops::registry(mxide_ops::operators()))
}
