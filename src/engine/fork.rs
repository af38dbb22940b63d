//! Keeps the library usable on both sides of a `fork`: work in flight finishes first, and no lock is left held.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard, Once};

use mxide_tensor::{lock, lock_pool};

use crate::scheduler::{State, lock_when_idle};

type Locker = fn() -> Box<dyn Any>;

static LOCKERS: Mutex<Vec<Locker>> = Mutex::new(Vec::new());

struct Held {
    scheduler: MutexGuard<'static, State>,
    _others: Vec<Box<dyn Any>>,
}

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

/// Has a global lock taken before each fork and released after it. Its holders must not call the scheduler.
pub fn hold_across_fork(locker: Locker) {
    install_handlers();
    lock(&LOCKERS).push(locker);
}

pub fn install_handlers() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the handlers are plain functions of a library that is never unloaded.
    INSTALLED.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
}

extern "C" fn before() {
    let scheduler = lock_when_idle();
    let lockers = lock(&LOCKERS);
    let mut others: Vec<_> = lockers.iter().map(|locker| locker()).collect();
    others.extend([Box::new(lock_pool()) as Box<dyn Any>, Box::new(lockers)]);
    HELD.set(Some(Held { scheduler, _others: others }));
}

extern "C" fn in_parent() {
    HELD.take();
}

extern "C" fn in_child() {
    if let Some(mut held) = HELD.take() {
        held.scheduler.forget_threads();
    }
    crate::pool::forget();
}
