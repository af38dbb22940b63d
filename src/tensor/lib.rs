//! What every other crate shares: element types, shapes, devices, memory and errors.

mod buffer;
mod derived;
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
mod view;

pub use buffer::{Buffer, Scratch};
pub use derived::{Dependents, Keep, Stamp, derive};
pub use device::Device;
pub use dtype::DType;
pub use element::{Bool, Element, Float, Number, convert, narrow_to_bf16};
pub use error::{Error, ErrorKind, Result};
pub use fallible::{TryCollect, TryGrow};
pub use half::{bf16, f16};
pub use pool::{PoolLock, empty_pool};
pub use reserve::Allocator;
pub use scalar::Scalar;
pub use shape::{MAX_RANK, Shape, Spec, UNKNOWN, resolve_axis};
pub use sparse::{Format, SparseTensor};
pub use view::{OwnedTensor, Tensor, TensorMut};

/// The flags as bits, the first lowest.
#[inline(always)]
pub fn bits_of(flags: &[bool; 64]) -> u64 {
    // The product moves the lowest bit of each of eight bytes into the highest byte.
    let bits = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    bytemuck::cast_slice::<_, u8>(flags).as_chunks().0.iter().rfold(0, |word, eight| word << 8 | bits(eight))
}

/// Locks a mutex whose data stays valid when a holder panics: one failed call must not fail all later ones.
pub fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
