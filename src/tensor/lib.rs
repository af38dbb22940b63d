//! What every other crate shares: element types, shapes, devices, memory and errors.

mod buffer;
mod device;
mod dtype;
mod element;
mod error;
pub mod fallible;
pub mod names;
mod pool;
pub mod prefetch;
mod reserve;
mod scalar;
mod shape;
mod shared;
pub mod sparse;
mod stamp;
mod view;

pub use buffer::{Buffer, Scratch};
pub use device::Device;
pub use dtype::DType;
pub use element::{Bool, Element, Float, Number, convert};
pub use error::{Error, ErrorKind, Result};
pub use fallible::{TryCollect, TryGrow};
pub use half::{bf16, f16};
pub use pool::{empty_pool, lock_pool};
pub use reserve::Allocator;
pub use scalar::Scalar;
pub use shape::{MAX_RANK, Shape, Spec, UNKNOWN, resolve_axis};
pub use sparse::{Format, SparseTensor};
pub use stamp::{Dependents, Derived, Stamp};
pub use view::{OwnedTensor, Tensor, TensorMut};

/// Locks a mutex whose data stays valid when a holder panics: one failed call must not fail all later ones.
pub fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
