//! How many threads to use, from the environment and the machine.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub const MAX_THREADS: usize = 256;

static THREADS: AtomicUsize = AtomicUsize::new(0);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

fn positive_variable(name: &str) -> Option<usize> {
    // OMP_NUM_THREADS may list a count for each level of nesting.
    std::env::var(name).ok()?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0)
}

fn processors() -> usize {
    static PROCESSORS: OnceLock<usize> = OnceLock::new();
    *PROCESSORS.get_or_init(mxide_sys::process::processors)
}

/// The threads that one kernel is split over.
pub fn thread_count() -> usize {
    if THREADS.load(Relaxed) == 0 {
        set_thread_count(default_thread_count());
    }
    THREADS.load(Relaxed)
}

#[cold]
fn default_thread_count() -> usize {
    if IS_FORKED.load(Relaxed) {
        return positive_variable("MXNET_MP_WORKER_NTHREADS").unwrap_or(1);
    }
    let allowed = || processors().min(positive_variable("MXNET_OMP_MAX_THREADS").unwrap_or(usize::MAX));
    positive_variable("OMP_NUM_THREADS").unwrap_or_else(allowed)
}

/// Drops the parent's count. A forked child is usually one of many workers, which must not each claim every processor.
pub fn become_forked_worker() {
    IS_FORKED.store(true, Relaxed);
    THREADS.store(0, Relaxed);
}

pub fn set_thread_count(count: usize) {
    THREADS.store(count.clamp(1, MAX_THREADS), Relaxed);
}

/// The threads that take operations off the queue.
pub fn worker_count() -> usize {
    static WORKERS: OnceLock<usize> = OnceLock::new();
    *WORKERS.get_or_init(|| positive_variable("MXNET_CPU_WORKER_NTHREADS").unwrap_or(1).min(MAX_THREADS))
}

/// How many queued operations may run at once without competing for processors.
pub fn lane_count() -> usize {
    worker_count().max(processors() / thread_count())
}

/// Whether every operation runs before the call that asked for it returns.
pub fn is_naive() -> bool {
    static NAIVE: OnceLock<bool> = OnceLock::new();
    *NAIVE.get_or_init(|| std::env::var("MXNET_ENGINE_TYPE").is_ok_and(|engine| engine == "NaiveEngine"))
}
