//! The one pool of this process.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use crate::pool::Pool;
use crate::thread_count;

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

fn pool() -> &'static Pool {
    // SAFETY: the pointer is null or comes from `Pool::leaked`, whose pools are never freed.
    if let Some(pool) = unsafe { POOL.load(Acquire).as_ref() } {
        return pool;
    }
    // A thread that loses this race leaks an empty pool, once.
    let _ = POOL.compare_exchange(null_mut(), std::ptr::from_ref(Pool::leaked()).cast_mut(), SeqCst, SeqCst);
    pool()
}

/// Abandons the pool, whose threads a forked child does not have.
pub fn forget() {
    POOL.store(null_mut(), SeqCst);
}

pub fn is_in_task() -> bool {
    Pool::is_in_task()
}

/// Calls `task` with each index below `count`.
pub fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    if thread_count().min(count) <= 1 {
        return (0..count).for_each(task);
    }
    // The tasks do not find the list, so loops inside them are not counted.
    let Some(mut counts) = TASK_COUNTS.try_with(Cell::take).ok().flatten() else { return pool().run(count, task) };
    (0..count).for_each(task);
    counts.push(count);
    TASK_COUNTS.set(Some(counts));
}

thread_local!(static TASK_COUNTS: Cell<Option<Vec<usize>>> = const { Cell::new(None) });

/// Runs a kernel on this thread alone, and returns the number of tasks in each loop that it would have shared.
pub fn task_counts(kernel: impl FnOnce()) -> Vec<usize> {
    TASK_COUNTS.set(Some(Vec::new()));
    kernel();
    TASK_COUNTS.take().unwrap_or_default()
}
