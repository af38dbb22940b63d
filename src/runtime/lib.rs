//! Runs operators on arrays: one at a time ([`invoke`]), or a whole symbol as a compiled plan ([`Executor`],
//! [`CachedOp`], [`Predictor`]).

mod array;
pub mod autograd;
mod cached_op;
mod compiled;
mod dispatch;
mod executor;
pub mod files;
mod gpu;
mod imperative;
mod mode;
mod ndarray;
mod nhwc;
mod overlap;
pub mod params_file;
mod plan;
mod predictor;
mod procedure;
pub mod profiler;
mod request;
mod schedule;
mod snapshot;
mod sparse;
mod storage;

pub use array::Array;
pub use cached_op::CachedOp;
pub use dispatch::dispatch;
pub use executor::{Binding, Executor, Options, Placement, SimpleBind};
pub use gpu::{available, has_nccl, sum_with_nccl, wait_all};
pub use imperative::{invoke, invoke_by_name};
pub use mode::{Mode, NumpyShape};
pub use ndarray::NDArray;
pub use plan::{Plan, plan_storage};
pub use predictor::Predictor;
pub use procedure::{Procedural, Procedure};
pub use request::Request;
pub use schedule::Monitor;
