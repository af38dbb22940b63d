//! The engine's `sync.rs`, made of shuttle's parts.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

pub use shuttle::hint::spin_loop;
use shuttle::lazy_static::Lazy;
use shuttle::rand::Rng;
pub use shuttle::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
pub use shuttle::sync::{Mutex, MutexGuard};
pub use shuttle::thread;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

std::thread_local! {
    /// The threads from `spawn` that are not waiting for a `Condvar`. Shuttle runs them all on this thread of the system.
    static AWAKE: Cell<usize> = const { Cell::new(0) };
}

shuttle::thread_local! {
    static IS_SPAWNED: Cell<bool> = Cell::new(false);
}

/// Shuttle ends a run by unwinding the threads that are left, which must not be in the middle of an operation.
pub fn wait_until_workers_sleep() {
    while AWAKE.get() > 0 {
        thread::yield_now();
    }
}

/// A run waits for all of shuttle's threads, but not for a future whose handle was dropped.
pub fn spawn(_name: &str, _stack_bytes: usize, body: impl FnOnce() + Send + 'static) -> bool {
    AWAKE.set(AWAKE.get() + 1);
    drop(shuttle::future::spawn(async move {
        IS_SPAWNED.with(|is_spawned| is_spawned.set(true));
        body();
    }));
    true
}

/// A static that is made anew for each run.
pub struct LazyLock<T: Sync>(Lazy<T>);

impl<T: Sync> LazyLock<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self(Lazy::new(make))
    }
}

impl<T: Sync + 'static> Deref for LazyLock<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the engine has this type only in statics, so the reference does last for ever.
        unsafe { &*std::ptr::from_ref(&self.0) }.get()
    }
}

/// One that forgets the last run's waiters.
pub struct Condvar(Lazy<shuttle::sync::Condvar>);

impl Condvar {
    pub const fn new() -> Self {
        Self(Lazy::new(shuttle::sync::Condvar::new))
    }

    pub fn wait<'a, T>(&'static self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        let sleepers = usize::from(IS_SPAWNED.with(Cell::get));
        AWAKE.set(AWAKE.get() - sleepers);
        let guard = self.0.get().wait(guard);
        AWAKE.set(AWAKE.get() + sleepers);
        guard
    }

    pub fn notify_one(&'static self) {
        self.0.get().notify_one();
    }

    pub fn notify_all(&'static self) {
        self.0.get().notify_all();
    }
}

/// A clock by which a helper may fall asleep at any moment.
pub struct Instant;

impl Instant {
    pub fn now() -> Self {
        Self
    }

    pub fn elapsed(&self) -> Duration {
        if shuttle::rand::thread_rng().gen_bool(0.3) { Duration::MAX } else { Duration::ZERO }
    }
}

/// A thread's own flag, with the methods that `std` has for one.
pub struct Flag(pub &'static thread::LocalKey<Cell<bool>>);

impl Flag {
    pub fn get(&self) -> bool {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: bool) {
        self.replace(value);
    }

    pub fn replace(&self, value: bool) -> bool {
        self.0.with(|flag| flag.replace(value))
    }
}

macro_rules! flag {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const { $value:expr };) => {
        static $name: crate::sync::Flag = {
    shuttle::thread_local!(static KEY: $type = $value);
            crate::sync::Flag(&KEY)
        };
    };
}
pub(crate) use flag as thread_local;
