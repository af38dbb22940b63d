//! The scheduler's and the pool's own source, run by shuttle under many seeded interleavings of their threads.
//!
//! Shuttle fails a run that deadlocks, as well as one that panics. It treats every atomic as sequentially consistent, so
//! it says nothing about weaker orderings.

#[path = "../../failures.rs"]
mod failures;
#[path = "../../float_mode.rs"]
mod float_mode;
#[path = "../../habit.rs"]
mod habit;
#[expect(dead_code)]
#[path = "../../pool.rs"]
mod pool;
#[path = "../../queue.rs"]
mod queue;
#[expect(dead_code)]
#[path = "../../scheduler.rs"]
mod scheduler;

mod pool_checks;
mod scheduler_checks;
mod sync;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

/// The machine that a check runs on. All of a check's threads are one thread of the system, and so see the same one.
mod threads {
    use std::cell::Cell;

    pub const MAX_THREADS: usize = 4;

    thread_local! {
        pub static WORKERS: Cell<usize> = const { Cell::new(1) };
    }

    pub fn thread_count() -> usize {
        MAX_THREADS
    }

    pub fn worker_count() -> usize {
        WORKERS.get()
    }

    pub fn lane_count() -> usize {
        WORKERS.get()
    }

    pub fn is_naive() -> bool {
        false
    }
}

mod fork {
    pub fn install_handlers() {}
}

const SEED: u64 = 1;
const RUNS: usize = 150;

/// Runs `program` under schedules that switch threads at random, and under ones that switch at just a few places.
fn check(program: impl Fn() + Copy + Send + Sync + 'static) {
    let config = || {
        let mut config = Config::new();
        config.silence_warnings = true;
        config
    };
    Runner::new(RandomScheduler::new_from_seed(SEED, RUNS), config()).run(program);
    Runner::new(PctScheduler::new_from_seed(SEED, 3, RUNS), config()).run(program);
}
