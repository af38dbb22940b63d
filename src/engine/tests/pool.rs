//! Which threads the pool gives to which job, and in which floating-point mode.
//!
//! Tasks block until the test lets them go, so the threads in a job can be counted. A wrong deal never gives the count
//! that a test waits for, and only then does `PATIENCE` matter.

#[cfg(target_arch = "x86_64")]
use std::hint::black_box;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::Duration;

use mxide_engine::{parallel, set_thread_count};
use mxide_tensor::lock;

const THREADS: usize = 12;
const PATIENCE: Duration = Duration::from_secs(60);
const PLENTY: usize = 1000;

/// The process has one pool, so the tests take turns.
fn own_the_pool() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = lock(&TURN);
    set_thread_count(THREADS);
    turn
}

#[derive(Default)]
struct Counts {
    /// For each job, the threads that have entered one of its tasks in this round.
    inside: [usize; 3],
    is_ended: [bool; 3],
    round: usize,
}

/// Holds every task until the next round.
#[derive(Default)]
struct Turnstile {
    counts: Mutex<Counts>,
    changed: Condvar,
}

impl Turnstile {
    fn start<'a>(&'a self, scope: &'a Scope<'a, '_>, job: usize, tasks: usize) -> thread::ScopedJoinHandle<'a, ()> {
        scope.spawn(move || parallel::for_each_index(tasks, |_| self.pass(job)))
    }

    fn pass(&self, job: usize) {
        let mut counts = lock(&self.counts);
        if counts.is_ended[job] {
            return;
        }
        counts.inside[job] += 1;
        let round = counts.round;
        self.changed.notify_all();
        drop(self.changed.wait_while(counts, |counts| counts.round == round && !counts.is_ended[job]));
    }

    fn change(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut lock(&self.counts));
        self.changed.notify_all();
    }

    /// Lets each thread finish the task that it is in.
    fn next_round(&self) {
        self.change(|counts| {
            counts.round += 1;
            counts.inside = [0; 3];
        });
    }

    /// Lets all of a job's tasks through.
    fn end(&self, job: usize) {
        self.change(|counts| {
            counts.is_ended[job] = true;
            counts.inside[job] = 0;
        });
    }

    fn end_all(&self) {
        (0..3).for_each(|job| self.end(job));
    }

    #[track_caller]
    fn expect(&self, expected: [usize; 3]) {
        let wait = self.changed.wait_timeout_while(lock(&self.counts), PATIENCE, |counts| counts.inside != expected);
        let found = wait.unwrap().0.inside;
        if found != expected {
            self.end_all();
        }
        assert_eq!(found, expected);
    }
}

#[test]
fn jobs_that_come_take_equal_parts_of_the_threads() {
    let _pool = own_the_pool();
    let turnstile = Turnstile::default();
    thread::scope(|scope| {
        turnstile.start(scope, 0, PLENTY);
        turnstile.expect([12, 0, 0]);

        // No helper leaves in the middle of a task.
        turnstile.start(scope, 1, PLENTY);
        turnstile.expect([12, 1, 0]);
        turnstile.next_round();
        turnstile.expect([6, 6, 0]);

        turnstile.start(scope, 2, PLENTY);
        turnstile.expect([6, 6, 1]);
        turnstile.next_round();
        turnstile.expect([4, 4, 4]);
        turnstile.end_all();
    });
}

#[test]
fn a_job_that_goes_leaves_its_threads_to_the_other() {
    let _pool = own_the_pool();
    let turnstile = Turnstile::default();
    thread::scope(|scope| {
        turnstile.start(scope, 0, PLENTY);
        turnstile.expect([12, 0, 0]);
        turnstile.start(scope, 1, PLENTY);
        turnstile.expect([12, 1, 0]);
        turnstile.next_round();
        turnstile.expect([6, 6, 0]);

        turnstile.end(0);
        turnstile.expect([0, 12, 0]);
        turnstile.end_all();
    });
}

#[test]
fn a_job_with_few_tasks_leaves_the_rest_of_its_part_to_the_other() {
    let _pool = own_the_pool();
    let turnstile = Turnstile::default();
    thread::scope(|scope| {
        turnstile.start(scope, 0, 2);
        turnstile.expect([2, 0, 0]);
        turnstile.start(scope, 1, PLENTY);
        // The first job's helper is one that would have made room for the second caller.
        turnstile.expect([2, 11, 0]);
        turnstile.end_all();
    });
}

#[cfg(target_arch = "x86_64")]
fn halves_to_zero() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
}

#[cfg(target_arch = "x86_64")]
fn reads_as_zero() -> bool {
    black_box(black_box(f32::from_bits(1)) * 1e30).to_bits() == 0
}

/// How many threads flush subnormals, in a job that has them all.
#[cfg(target_arch = "x86_64")]
fn threads_that_flush() -> usize {
    let turnstile = Turnstile::default();
    let flushing = Mutex::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            turnstile.expect([THREADS, 0, 0]);
            turnstile.end_all();
        });
        parallel::for_each_index(THREADS, |_| {
            *lock(&flushing) += usize::from(halves_to_zero() && reads_as_zero());
            turnstile.pass(0);
        });
    });
    flushing.into_inner().unwrap()
}

#[cfg(target_arch = "x86_64")]
#[test]
fn helpers_flush_subnormals_just_while_their_caller_does() {
    const USUAL: u32 = 0x1f80;
    const FLUSHING: u32 = USUAL | 1 << 15 | 1 << 6;
    // SAFETY: the instruction reads these four bytes, which have no reserved bit set.
    let set_mode = |mode: u32| unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode) };
    let _pool = own_the_pool();
    assert_eq!(threads_that_flush(), 0);
    set_mode(FLUSHING);
    assert_eq!(threads_that_flush(), THREADS);
    set_mode(USUAL);
    assert_eq!(threads_that_flush(), 0);
}
