//! Keeps the library usable on both sides of a `fork`: calls and work in flight finish first, so no lock is left held.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use mxide_tensor::{PoolLock, lock};

use crate::scheduler::{State, is_nested, lock_when_idle};

/// How long a fork and another thread's call wait for each other. Either may need the other to go on, as a callback
/// needs the lock of an interpreter that is forking.
const PATIENCE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_micros(100);

/// The threads that are in a call, and those that are forking.
static CALLERS: AtomicUsize = AtomicUsize::new(0);
static FORKERS: AtomicUsize = AtomicUsize::new(0);

type Locker = fn() -> Box<dyn Any>;

static LOCKERS: Mutex<Vec<Locker>> = Mutex::new(Vec::new());

struct Held {
    scheduler: MutexGuard<'static, State>,
    pool: PoolLock,
    _others: Vec<Box<dyn Any>>,
}

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call from the host, which may lock the objects that it uses, while no other thread forks.
pub fn between_forks<T>(call: impl FnOnce() -> T) -> T {
    if IS_IN_CALL.replace(true) {
        return call();
    }
    install_handlers();
    CALLERS.fetch_add(1, SeqCst);
    if FORKERS.load(SeqCst) > 0 && !is_nested() {
        give_way();
    }
    let result = call();
    CALLERS.fetch_sub(1, SeqCst);
    IS_IN_CALL.set(false);
    result
}

#[cold]
fn give_way() {
    let start = Instant::now();
    while FORKERS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        CALLERS.fetch_sub(1, SeqCst);
        std::thread::sleep(PAUSE);
        CALLERS.fetch_add(1, SeqCst);
    }
}

fn lock_when_alone() -> MutexGuard<'static, State> {
    let mut idle_since = None;
    loop {
        let scheduler = lock_when_idle();
        let is_alone = CALLERS.load(SeqCst) == usize::from(IS_IN_CALL.get());
        if is_alone || idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return scheduler;
        }
        drop(scheduler);
        std::thread::sleep(PAUSE);
    }
}

/// Has a global lock taken before each fork and released after it. Its holders must not call the scheduler.
pub fn hold_across_fork(locker: Locker) {
    install_handlers();
    lock(&LOCKERS).push(locker);
}

pub fn install_handlers() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| mxide_sys::hooks::around_fork(before, in_parent, in_child));
}

extern "C" fn before() {
    FORKERS.fetch_add(1, SeqCst);
    let scheduler = lock_when_alone();
    let lockers = lock(&LOCKERS);
    let mut others: Vec<_> = lockers.iter().map(|locker| locker()).collect();
    others.push(Box::new(lockers));
    HELD.set(Some(Held { scheduler, pool: PoolLock::acquire(), _others: others }));
}

extern "C" fn in_parent() {
    HELD.take();
    FORKERS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    if let Some(mut held) = HELD.take() {
        held.scheduler.forget_threads();
        held.pool.forget_threads();
    }
    crate::current_pool::forget();
    crate::threads::become_forked_worker();
    CALLERS.store(IS_IN_CALL.get().into(), SeqCst);
    FORKERS.store(0, SeqCst);
}
