use std::sync::atomic::Ordering::SeqCst;

use crate::check;
use crate::pool::Pool;
use crate::sync::{AtomicUsize, thread};

/// Each task must have run once, and to its end, when `run` returns.
fn run_counted(pool: &'static Pool, count: usize) {
    let starts: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
    let ends = AtomicUsize::new(0);
    pool.run(count, &|index| {
        starts[index].fetch_add(1, SeqCst);
        ends.fetch_add(1, SeqCst);
    });
    assert_eq!(ends.load(SeqCst), count);
    assert!(starts.iter().all(|starts| starts.load(SeqCst) == 1));
}

#[test]
fn jobs_follow_each_other_in_one_slot() {
    check(|| {
        let pool = Pool::leaked();
        for count in [4, 2, 5] {
            run_counted(pool, count);
        }
    });
}

#[test]
fn jobs_come_and_go_beside_each_other() {
    check(|| {
        let pool = Pool::leaked();
        thread::scope(|scope| {
            for counts in [[6, 2], [3, 4]] {
                scope.spawn(move || counts.into_iter().for_each(|count| run_counted(pool, count)));
            }
            run_counted(pool, 5);
        });
    });
}

#[test]
fn a_task_may_have_a_loop_of_its_own() {
    check(|| {
        let pool = Pool::leaked();
        pool.run(3, &|_| run_counted(pool, 2));
    });
}
