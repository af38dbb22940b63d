//! Loops that run on the thread pool.
//!
//! A `cost` is a rough count of elements touched. Work too small to repay waking a thread stays on the caller.

use std::ops::Range;
use std::sync::Mutex;

use mxide_tensor::{Result, lock};

use crate::current_pool;
pub use crate::current_pool::task_counts;
pub use crate::thread_count;

/// The least cost that is worth a task of its own.
const GRAIN: usize = 1 << 14;
/// More tasks than threads, so that a thread that starts late or runs slowly is relieved by the others.
const TASKS_PER_THREAD: usize = 8;
/// The most items that are held at once. The data may decide their number, and a list of them all might not fit.
const ROUND: usize = 4096;

/// Whether a loop that starts here runs on this thread alone, as one inside another's task does.
pub fn is_serial() -> bool {
    thread_count() == 1 || current_pool::is_in_task()
}

/// The threads that a loop which starts here can have.
pub fn available_threads() -> usize {
    if is_serial() { 1 } else { thread_count() }
}

/// Calls `task` with each index below `count`, one task each.
pub fn for_each_index(count: usize, task: impl Fn(usize) + Sync) {
    current_pool::run(count, &task);
}

/// Calls `task` with each item, one task each. Items may hold `&mut` parts of several outputs.
pub fn for_each<T: Send>(items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
    let mut items = items.into_iter().peekable();
    let Some(first) = items.next() else { return };
    if items.peek().is_none() {
        return task(first);
    }
    let mut items = std::iter::once(first).chain(items);
    loop {
        let round: Vec<_> = items.by_ref().take(ROUND).map(|item| Mutex::new(Some(item))).collect();
        current_pool::run(round.len(), &|index| lock(&round[index]).take().into_iter().for_each(&task));
        if round.len() < ROUND {
            return;
        }
    }
}

/// As [`for_each`], for tasks that can fail. All of them run, and one of the errors is returned.
pub fn try_for_each<T: Send>(items: impl IntoIterator<Item = T>, task: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let outcome = Mutex::new(Ok(()));
    for_each(items, |item| {
        if let Err(error) = task(item) {
            *lock(&outcome) = Err(error);
        }
    });
    lock(&outcome).clone()
}

/// As [`for_each`], for items of the given cost each, which may be too little for a task.
pub fn for_each_unit<T: Send>(mut items: impl ExactSizeIterator<Item = T>, cost: usize, task: impl Fn(T) + Sync) {
    loop {
        let count = items.len().min(ROUND);
        let step = units_per_task(count, cost);
        if step >= count {
            return items.for_each(task);
        }
        let mut round: Vec<_> = items.by_ref().take(count).map(Some).collect();
        for_each(round.chunks_mut(step), |items| items.iter_mut().filter_map(Option::take).for_each(&task));
    }
}

/// How many of `count` units, each of the given cost, make a good task.
pub fn units_per_task(count: usize, cost: usize) -> usize {
    let most_tasks = if is_serial() { 1 } else { thread_count() * TASKS_PER_THREAD };
    let tasks = (count.saturating_mul(cost) / GRAIN).clamp(1, most_tasks);
    count.div_ceil(tasks).max(1)
}

/// Splits `0..count` into tasks.
pub fn ranges(count: usize, cost: usize) -> impl Iterator<Item = Range<usize>> {
    let step = units_per_task(count, cost);
    (0..count).step_by(step).map(move |start| start..count.min(start + step))
}

/// Calls `task(first_row, rows)` with runs of whole rows of `data`, each row `row_len` long and of the given cost.
pub fn for_rows<T: Send>(data: &mut [T], row_len: usize, cost: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    if !data.is_empty() {
        let step = units_per_task(data.len() / row_len, cost);
        for_each(data.chunks_mut(step * row_len).enumerate(), |(index, rows)| task(index * step, rows));
    }
}

/// As [`for_rows`], for tasks that can fail.
pub fn try_for_rows<T: Send>(
    data: &mut [T],
    row_len: usize,
    cost: usize,
    task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    if data.is_empty() {
        return Ok(());
    }
    let step = units_per_task(data.len() / row_len, cost);
    try_for_each(data.chunks_mut(step * row_len).enumerate(), |(index, rows)| task(index * step, rows))
}

/// As [`for_each_row`], for tasks that can fail.
pub fn try_for_each_row<T: Send>(
    data: &mut [T],
    row_len: usize,
    cost: usize,
    task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    try_for_rows(data, row_len, cost, |first, rows| {
        rows.chunks_mut(row_len).enumerate().try_for_each(|(index, row)| task(first + index, row))
    })
}

/// Calls `task(row_index, row)` with each row of `data`; see [`for_rows`].
pub fn for_each_row<T: Send>(data: &mut [T], row_len: usize, cost: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    for_rows(data, row_len, cost, |first, rows| {
        rows.chunks_mut(row_len).enumerate().for_each(|(index, row)| task(first + index, row));
    });
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn every_index_runs_once_even_from_many_callers_and_nested() {
        crate::set_thread_count(3);
        std::thread::scope(|scope| {
            for count in [0, 1, 2, 7, 100] {
                scope.spawn(move || {
                    for _ in 0..200 {
                        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                        for_each_index(count, |index| for_each_index(2, |_| _ = runs[index].fetch_add(1, Relaxed)));
                        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 2));
                    }
                });
            }
        });
    }

    #[test]
    fn every_item_runs_once_however_many_rounds_they_take() {
        for count in [ROUND - 1, ROUND, 2 * ROUND + 1] {
            let mut runs = vec![0; count];
            for_each(&mut runs, |runs| *runs += 1);
            for_each_unit(runs.iter_mut(), GRAIN, |runs| *runs += 1);
            assert!(runs.iter().all(|&runs| runs == 2));
        }
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_spares_the_pool() {
        assert!(std::panic::catch_unwind(|| for_each_index(64, |index| assert_ne!(index, 50))).is_err());
        let mut rows = vec![0; 1 << 16];
        for_each_row(&mut rows, 4, 64, |index, row| row.fill(index));
        assert!(rows.iter().enumerate().all(|(at, &row)| row == at / 4));
    }
}
