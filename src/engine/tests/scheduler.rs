//! The scheduler on real threads.

use std::sync::{Arc, Mutex};

use mxide_engine::{Access, Size, Var, push, run_now, wait_all};
use mxide_tensor::{error, lock};

#[test]
fn random_programs_give_the_result_of_running_them_in_order() {
    let cells: Arc<Vec<(Var, Mutex<u64>)>> = Arc::new((0..5).map(|_| Default::default()).collect());
    let (mut expected, mut seed) = ([0u64; 5], 1u64);
    let update = |old: u64, read: u64, step: u64| old.wrapping_mul(31).wrapping_add(read ^ step);
    for step in 0..20_000 {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let (from, to) = ((seed >> 33) as usize % 5, (seed >> 43) as usize % 5);
        let size = if seed >> 62 == 0 { Size::Large } else { Size::Small };
        expected[to] = update(expected[to], expected[from], step);
        let shared = cells.clone();
        let work = move || {
            let read = *lock(&shared[from].1);
            let mut cell = lock(&shared[to].1);
            *cell = update(*cell, read, step);
            Ok(())
        };
        push(Access::new([&cells[from].0], [&cells[to].0]), size, work).unwrap();
        if step % 1999 == 0 {
            assert_eq!(run_now(Access::read(&cells[to].0), || Ok(*lock(&cells[to].1))), Ok(expected[to]));
        }
    }
    for (cell, expected) in cells.iter().zip(expected) {
        assert_eq!(run_now(Access::read(&cell.0), || Ok(*lock(&cell.1))), Ok(expected));
    }
}

#[test]
fn an_error_follows_the_data_and_is_reported_once() {
    let (a, b) = (Var::default(), Var::default());
    push(Access::write(&a), Size::Large, || Err(error!("first"))).unwrap();
    push(Access::new([&a], [&b]), Size::Small, || panic!("must be skipped")).unwrap();
    assert_eq!(run_now(Access::read(&b), || Ok(())), Err(error!("first")));
    assert_eq!(run_now(Access::read(&a), || Ok(())), Ok(()));
}

#[test]
fn an_operation_may_wait_for_work_that_is_queued_behind_it() {
    let (outer, inner) = (Var::default(), Arc::new(Var::default()));
    let (queued, is_queued) = std::sync::mpsc::channel();
    let awaited = inner.clone();
    let wait = move || {
        is_queued.recv().unwrap();
        run_now(Access::read(&awaited), wait_all)
    };
    push(Access::write(&outer), Size::Large, wait).unwrap();
    push(Access::write(&inner), Size::Large, || Ok(())).unwrap();
    queued.send(()).unwrap();
    assert_eq!(run_now(Access::read(&outer), || Ok(7)), Ok(7));
}

#[test]
fn a_variable_that_was_dropped_before_the_push_still_orders_its_operations() {
    let access = Access::write(&Var::default());
    let steps = Arc::new(Mutex::new(Vec::new()));
    for step in 0..100 {
        let steps = steps.clone();
        let size = if step % 3 == 0 { Size::Large } else { Size::Small };
        let record = move || {
            lock(&steps).push(step);
            Ok(())
        };
        push(access.clone(), size, record).unwrap();
    }
    run_now(access, || Ok(())).unwrap();
    assert_eq!(*lock(&steps), (0..100).collect::<Vec<_>>());
}
