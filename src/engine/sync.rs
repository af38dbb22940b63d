//! All that the scheduler and the pool ask of threads. The model checker's test compiles them against its own version.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
pub use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
pub use std::time::Instant;
pub use std::{thread, thread_local};

pub use mxide_tensor::lock;

/// Starts a thread that never ends, and returns whether the system allowed it.
pub fn spawn(name: &str, stack_bytes: usize, body: impl FnOnce() + Send + 'static) -> bool {
    // A thread that gets its stack, but then no room for its thread-locals, aborts the process.
    let has_room = mxide_tensor::fallible::ensure_room(stack_bytes + (1 << 20)).is_ok();
    has_room && thread::Builder::new().name(name.into()).stack_size(stack_bytes).spawn(body).is_ok()
}
