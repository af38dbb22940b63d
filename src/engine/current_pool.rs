//! The one pool of this process.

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

/// Calls `task` with each index below `count`.
pub fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    if thread_count().min(count) <= 1 { (0..count).for_each(task) } else { pool().run(count, task) }
}
