//! The threads that share the kernels' work.
//!
//! Layers follow each other within microseconds, so helpers spin briefly before they sleep. The caller works too and
//! never waits for a helper that has not joined, so a slow wake-up costs parallelism but no time beyond that.
//!
//! When several jobs run at once, the threads are dealt to them like cards, the callers first. So each job has an equal
//! part, and no more threads work than one job would have. Between two tasks a helper looks whether a job has come or
//! gone, which costs one load, and if so it takes its place in the new deal. A helper whose job has run out of tasks
//! helps the others.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use smallvec::SmallVec;

use crate::float_mode::FloatMode;
use crate::sync::{AtomicPtr, AtomicU64, AtomicUsize, Instant, Mutex, lock, spawn, spin_loop, thread, thread_local};
use crate::threads::{MAX_THREADS, thread_count};

const SPIN: Duration = Duration::from_micros(300);
const HELPER_STACK: usize = 2 << 20;
/// How many jobs can have helpers at once. Further callers work alone.
const SLOTS: usize = 32;

thread_local! {
    /// Whether this thread is in a task. A loop inside one stays on its thread, as the others have tasks of their own.
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// The tasks that one thread starts on, so that it meets the same part of the data from layer to layer.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    shares: SmallVec<[Share; 4]>,
    /// The caller's, so that a result does not depend on which thread computes it.
    float_mode: FloatMode,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    fn new(count: usize, threads: usize, task: &'a (dyn Fn(usize) + Sync)) -> Self {
        let share = |thread: usize| Share {
            next: AtomicUsize::new(count * thread / threads),
            end: count * (thread + 1) / threads,
        };
        let shares = (0..threads).map(share).collect();
        Self { task, shares, float_mode: FloatMode::current(), panic: Mutex::new(None) }
    }

    /// Runs this thread's share, then whatever is left of the others, for as long as it `may_stay`.
    fn work(&self, thread: usize, may_stay: impl Fn() -> bool) {
        let (before, from_own) = self.shares.split_at(thread % self.shares.len());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in from_own.iter().chain(before) {
                while may_stay() {
                    let index = share.next.fetch_add(1, Relaxed);
                    if index >= share.end {
                        break;
                    }
                    (self.task)(index);
                }
            }
        }));
        if let Err(panic) = outcome {
            *lock(&self.panic) = Some(panic);
        }
    }
}

/// Where a job is offered.
#[derive(Default)]
struct Slot {
    /// Null while the slot is free.
    job: AtomicPtr<Job<'static>>,
    /// The helpers that may be using the job.
    joined: AtomicUsize,
}

/// A bit for each slot whose job helpers may join. Above those is a count of all jobs, to tell each from the last.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Roster(u64);

impl Roster {
    const ONE_MORE_JOB: u64 = 1 << SLOTS;

    fn open_slots(self) -> u64 {
        self.0 % Self::ONE_MORE_JOB
    }

    fn len(self) -> usize {
        self.open_slots().count_ones() as usize
    }

    /// The open slots, from the one that `thread` is dealt to.
    fn slots_for(self, thread: usize) -> impl Iterator<Item = usize> {
        let used = (u64::BITS - self.open_slots().leading_zeros()) as usize;
        let open = (0..used).filter(move |slot| self.0 & (1 << slot) != 0);
        open.cycle().skip(thread % self.len()).take(self.len())
    }
}

/// The roster and the first slot share a cache line, which is all that a helper must fetch to find a lone job.
#[repr(C, align(128))]
pub struct Pool {
    roster: AtomicU64,
    slots: [Slot; SLOTS],
    /// By their numbers, which start at 1, since a lone caller is thread 0.
    helpers: Box<[OnceLock<thread::Thread>]>,
    helper_count: AtomicUsize,
    /// Held while helpers are started.
    hiring: Mutex<()>,
}

impl Pool {
    /// Helpers never end, so a pool is never freed.
    pub fn leaked() -> &'static Self {
        Box::leak(Box::new(Self {
            roster: AtomicU64::new(0),
            slots: Default::default(),
            helpers: (0..MAX_THREADS).map(|_| OnceLock::new()).collect(),
            helper_count: AtomicUsize::new(0),
            hiring: Mutex::new(()),
        }))
    }

    /// Calls `task` with each index below `count`, which is not zero.
    pub fn run(&'static self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if IS_IN_TASK.replace(true) {
            return (0..count).for_each(task);
        }
        let job = Job::new(count, thread_count().min(count), task);
        match self.take_slot(&job) {
            Some(slot) => self.lead(slot, &job),
            None => job.work(0, || true),
        }
        IS_IN_TASK.set(false);
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }

    pub fn is_in_task() -> bool {
        IS_IN_TASK.get()
    }

    fn take_slot(&self, job: &Job) -> Option<usize> {
        let job = std::ptr::from_ref(job).cast_mut().cast();
        for (index, slot) in self.slots.iter().enumerate() {
            let exchange = slot.job.compare_exchange(null_mut(), job, Acquire, Relaxed);
            if exchange.is_ok() {
                return Some(index);
            }
        }
        None
    }

    /// Offers the job, works on it, and frees the slot when no helper can be using it. Nothing in here unwinds.
    fn lead(&'static self, slot: usize, job: &Job) {
        let bit = 1 << slot;
        let others = Roster(self.roster.fetch_add(Roster::ONE_MORE_JOB + bit, SeqCst)).len();
        // With others, there is a new deal for every helper.
        let threads = if others == 0 { job.shares.len() } else { thread_count() };
        self.wake(others + 1..threads);
        job.work(0, || true);

        let others = Roster(self.roster.fetch_sub(bit, SeqCst)).len() - 1;
        if others > 0 {
            // A helper that made room for this thread can work again.
            self.wake(others..thread_count());
        }
        let mut spins = 0u32;
        while self.slots[slot].joined.load(SeqCst) != 0 {
            spins = spins.saturating_add(1);
            // A helper that takes this long may be waiting for our processor.
            if spins > 2000 { thread::yield_now() } else { spin_loop() }
        }
        self.slots[slot].job.store(null_mut(), Release);
    }

    fn wake(&'static self, threads: std::ops::Range<usize>) {
        if threads.is_empty() {
            return;
        }
        if self.helper_count.load(Relaxed) + 1 < threads.end {
            self.hire(threads.end);
        }
        // A helper that has not signed in yet is awake.
        self.helpers[threads].iter().filter_map(OnceLock::get).for_each(thread::Thread::unpark);
    }

    /// Starts the helpers whose numbers are below `threads`, or as many as the system allows.
    #[cold]
    fn hire(&'static self, threads: usize) {
        let _hiring = lock(&self.hiring);
        for thread in self.helper_count.load(Relaxed) + 1..threads {
            let has_started = spawn("mxide-kernel", HELPER_STACK, move || self.help(thread));
            if !has_started {
                return;
            }
            self.helper_count.store(thread, Relaxed);
        }
    }

    fn help(&self, thread: usize) {
        self.helpers[thread].get_or_init(thread::current);
        IS_IN_TASK.set(true);
        let mut served = Roster(0);
        let mut idle_since = Instant::now();
        loop {
            let roster = Roster(self.roster.load(Relaxed));
            if roster != served {
                served = roster;
                let was_wanted = self.serve(thread, roster);
                if was_wanted {
                    idle_since = Instant::now();
                }
            } else if idle_since.elapsed() > SPIN {
                thread::park();
                idle_since = Instant::now();
            } else {
                spin_loop();
            }
        }
    }

    /// Works until the roster's jobs have no tasks left, or it is out of date. Returns whether a job had use for it.
    fn serve(&self, thread: usize, roster: Roster) -> bool {
        // The callers take the places of the first threads.
        let callers = roster.len();
        if callers == 0 || thread < callers || thread >= thread_count() {
            return false;
        }
        let is_current = || Roster(self.roster.load(SeqCst)) == roster;
        let mut was_wanted = false;
        for slot in roster.slots_for(thread).map(|slot| &self.slots[slot]) {
            slot.joined.fetch_add(1, SeqCst);
            if is_current() {
                // SAFETY: the slot was open after this thread was counted. Its caller stored the job before opening it,
                // and after closing it keeps the job alive until the count is zero. These steps are all sequentially
                // consistent, so the caller cannot miss this thread's count.
                let job = unsafe { &*slot.job.load(Relaxed) };
                let place_in_job = thread / callers;
                if place_in_job < job.shares.len() {
                    job.float_mode.adopt();
                    job.work(thread, is_current);
                    was_wanted = true;
                }
            }
            slot.joined.fetch_sub(1, SeqCst);
        }
        was_wanted
    }
}
