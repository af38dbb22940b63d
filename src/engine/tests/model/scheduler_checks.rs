use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use mxide_tensor::{Result, error};
use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::mpsc::channel;

use crate::queue::Access;
use crate::scheduler::{Size, Var, push, push_async, run_now, wait_all};
use crate::sync::{AtomicUsize, thread, wait_until_workers_sleep};
use crate::threads::WORKERS;

fn check(program: fn()) {
    for workers in [1, 2] {
        WORKERS.set(workers);
        crate::check(move || {
            program();
            wait_until_workers_sleep();
        });
    }
}

/// A number that only the scheduler protects: threads can switch between a load and a store.
#[derive(Default)]
struct Counter {
    var: Var,
    value: AtomicUsize,
}

impl Counter {
    fn push_update(self: &Arc<Self>, size: Size, update: impl FnOnce(usize) -> usize + Send + 'static) {
        let counter = self.clone();
        let work = move || {
            counter.value.store(update(counter.value.load(SeqCst)), SeqCst);
            Ok(())
        };
        push(Access::write(&self.var), size, work).unwrap();
    }

    fn read(&self) -> Result<usize> {
        run_now(Access::read(&self.var), || Ok(self.value.load(SeqCst)))
    }
}

fn any_size() -> Size {
    [Size::Handover, Size::Small, Size::Large, Size::Large][thread_rng().gen_range(0..4)]
}

/// It is longer than the queue may get, so the caller is held back too.
#[test]
fn a_random_program_gives_the_result_of_running_it_in_order() {
    check(|| {
        let counters: Arc<[Counter; 3]> = Arc::default();
        let mut expected = [0; 3];
        for step in 1..9 {
            let from = thread_rng().gen_range(0..3);
            let to = thread_rng().gen_range(0..3);
            let update = move |old: usize, read: usize| 3 * old + read + step;
            expected[to] = update(expected[to], expected[from]);
            let shared = counters.clone();
            let work = move || {
                let updated = update(shared[to].value.load(SeqCst), shared[from].value.load(SeqCst));
                shared[to].value.store(updated, SeqCst);
                Ok(())
            };
            push(Access::new([&counters[from].var], [&counters[to].var]), any_size(), work).unwrap();
        }
        assert_eq!(counters.each_ref().map(|counter| counter.read().unwrap()), expected);
    });
}

#[test]
fn callers_that_share_a_variable_lose_no_update() {
    check(|| {
        let counter = Arc::<Counter>::default();
        let add_three = || {
            (0..3).for_each(|_| counter.push_update(any_size(), |value| value + 1));
            assert!(counter.read().unwrap() >= 3);
        };
        thread::scope(|scope| {
            scope.spawn(add_three);
            scope.spawn(add_three);
        });
        wait_all().unwrap();
        assert_eq!(counter.value.load(SeqCst), 6);
    });
}

#[test]
fn queued_work_runs_though_nobody_waits_for_it() {
    check(|| {
        let var = Var::default();
        let (done, is_done) = channel();
        for _ in 0..3 {
            let done = done.clone();
            push(Access::write(&var), any_size(), move || done.send(()).map_err(|_| error!("unheard"))).unwrap();
        }
        assert_eq!(is_done.iter().take(3).count(), 3);
    });
}

#[test]
fn variables_may_be_dropped_before_and_during_their_operations() {
    check(|| {
        let early = Access::write(&Var::default());
        let late = Var::default();
        let accesses = [early.clone(), Access::write(&late), early, Access::read(&late)];
        let runs = Arc::new(AtomicUsize::new(0));
        thread::spawn(move || drop(late));
        for access in accesses {
            let runs = runs.clone();
            let count = move || {
                runs.fetch_add(1, SeqCst);
                Ok(())
            };
            push(access, any_size(), count).unwrap();
        }
        wait_all().unwrap();
        assert_eq!(runs.load(SeqCst), 4);
    });
}

#[test]
fn an_operation_may_wait_for_another_that_is_queued() {
    check(|| {
        let outer = Var::default();
        let inner = Arc::<Counter>::default();
        let wait = move || {
            inner.push_update(Size::Large, |value| value + 1);
            inner.read().map(|value| assert!(value >= 1))
        };
        let other = wait.clone();
        push(Access::write(&outer), Size::Large, wait).unwrap();
        push(Access::default(), Size::Large, other).unwrap();
        assert_eq!(wait_all(), Ok(()));
    });
}

#[test]
fn a_caller_that_runs_ahead_is_not_held_back_for_a_completion_that_it_is_to_give() {
    check(|| {
        let counter = Arc::<Counter>::default();
        let (started, has_started) = channel();
        push_async(Access::write(&counter.var), any_size(), move |completion| started.send(completion).unwrap())
            .unwrap();
        (0..7).for_each(|_| counter.push_update(any_size(), |value| value + 1));
        let completion = has_started.recv().unwrap();
        assert_eq!(counter.value.load(SeqCst), 0);
        thread::spawn(move || completion.finish(Ok(())));
        assert_eq!(counter.read(), Ok(7));
    });
}

#[test]
fn an_error_skips_what_follows_and_is_reported_once() {
    check(|| {
        let failing = Var::default();
        let counter = Arc::<Counter>::default();
        push(Access::write(&failing), any_size(), || Err(error!("failed"))).unwrap();
        push(Access::new([&failing], [&counter.var]), any_size(), || Err(error!("was not skipped"))).unwrap();
        let readers = [(); 2].map(|()| {
            let counter = counter.clone();
            thread::spawn(move || counter.read())
        });
        let errors: Vec<_> = readers.into_iter().filter_map(|reader| reader.join().unwrap().err()).collect();
        assert_eq!(errors, [error!("failed")]);
        assert_eq!(wait_all(), Ok(()));
    });
}
