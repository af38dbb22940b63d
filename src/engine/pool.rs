//! The threads that share one kernel's work.
//!
//! Layers follow each other within microseconds, so helpers spin briefly before they sleep. The caller works too and
//! never waits for a helper that has not joined, so a slow wake-up costs parallelism but no time beyond that.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use mxide_tensor::lock;
use smallvec::SmallVec;

use crate::thread_count;

const SPIN: Duration = Duration::from_micros(300);

// The gate: a job's serial number, whether helpers may still join it, and how many have.
const JOINED: u64 = 0xffff;
const OPEN: u64 = 1 << 16;
const SERIAL: u64 = 1 << 17;

/// The tasks that one thread starts on, so that it meets the same part of the data from layer to layer.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    shares: SmallVec<[Share; 4]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs this thread's share, then whatever is left of the others.
    fn work(&self, thread: usize) {
        let Some((before, from_own)) = self.shares.split_at_checked(thread).filter(|parts| !parts.1.is_empty()) else {
            return;
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in from_own.iter().chain(before) {
                std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed))
                    .take_while(|&index| index < share.end)
                    .for_each(self.task);
            }
        }));
        if let Err(panic) = outcome {
            *lock(&self.panic) = Some(panic);
        }
    }
}

#[derive(Default)]
struct Pool {
    gate: AtomicU64,
    job: AtomicPtr<Job<'static>>,
    /// Held by the thread whose job is running.
    helpers: Mutex<Vec<Thread>>,
}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

fn pool() -> &'static Pool {
    if POOL.load(Acquire).is_null() {
        // A thread that loses this race leaks an empty pool, once.
        let _ = POOL.compare_exchange(std::ptr::null_mut(), Box::leak(Box::default()), SeqCst, SeqCst);
    }
    // SAFETY: pools are leaked, so the pointer stays valid.
    unsafe { &*POOL.load(Acquire) }
}

/// Abandons the pool, whose threads a forked child does not have.
pub fn forget() {
    POOL.store(std::ptr::null_mut(), SeqCst);
}

impl Pool {
    fn help(&self, thread: usize) {
        let (mut last_serial, mut idle_since) = (0, Instant::now());
        loop {
            let gate = self.gate.load(Acquire);
            if gate / SERIAL == last_serial || gate & OPEN == 0 {
                if idle_since.elapsed() > SPIN {
                    thread::park();
                    idle_since = Instant::now();
                }
                std::hint::spin_loop();
            } else if self.gate.compare_exchange(gate, gate + 1, SeqCst, Relaxed).is_ok() {
                // SAFETY: the job's owner does not return while this thread is counted as joined.
                let job = unsafe { &*self.job.load(Acquire) };
                let had_share = thread < job.shares.len();
                job.work(thread);
                self.gate.fetch_sub(1, SeqCst);
                last_serial = gate / SERIAL;
                if had_share {
                    idle_since = Instant::now();
                }
            }
        }
    }

    fn lead(&self, job: &Job, helpers: &[Thread]) {
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.gate.fetch_add(SERIAL + OPEN, SeqCst);
        helpers.iter().for_each(Thread::unpark);
        job.work(0);
        self.gate.fetch_and(!OPEN, SeqCst);
        let mut spins = 0u32;
        while self.gate.load(Acquire) & JOINED != 0 {
            spins = spins.saturating_add(1);
            // A helper that takes this long may be waiting for our processor.
            if spins > 2000 { thread::yield_now() } else { std::hint::spin_loop() }
        }
    }
}

/// Calls `task` with each index below `count`. If the pool is busy, the calling thread does it all.
pub fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = thread_count().min(count);
    if threads <= 1 {
        return (0..count).for_each(task);
    }
    let pool = pool();
    let mut helpers = match pool.helpers.try_lock() {
        Ok(helpers) => helpers,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return (0..count).for_each(task),
    };
    for thread in helpers.len() + 1..threads {
        match thread::Builder::new().name("mxide-kernel".into()).spawn(move || pool.help(thread)) {
            Ok(helper) => helpers.push(helper.thread().clone()),
            Err(_) => break,
        }
    }
    let share = |thread: usize| Share { next: (count * thread / threads).into(), end: count * (thread + 1) / threads };
    let job = Job { task, shares: (0..threads).map(share).collect(), panic: Mutex::new(None) };
    pool.lead(&job, &helpers[..helpers.len().min(threads - 1)]);
    drop(helpers);
    if let Some(panic) = lock(&job.panic).take() {
        resume_unwind(panic);
    }
}
