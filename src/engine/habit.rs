//! Whether a thread waits for each large result as soon as it has asked for it, as a server does.
//!
//! Such a thread had better compute the result itself. Handing it to a worker takes two wake-ups, and the worker often
//! starts on the processor of a thread that it needs.

use std::cell::Cell;
use std::time::{Duration, Instant};

const AT_ONCE: Duration = Duration::from_micros(200);
/// The rounds of one push and one wait before a trial. Each trial that fails doubles them.
const LEAST_PATIENCE: u16 = 3;
const MOST_PATIENCE: u16 = 1024;
/// The late waits in a row that a long habit outlasts.
const MOST_CREDIT: u8 = 3;

/// Only rounds in which the thread ran the operation itself are timed, since a worker that wakes may hold it up.
#[derive(Clone, Copy)]
struct Habit {
    /// Those in a row with one push and one wait.
    rounds: u16,
    patience: u16,
    credit: u8,
    /// When the last large operation was pushed, and whether it ran here, unless this thread has waited since.
    pushed: Option<(Instant, bool)>,
}

impl Habit {
    const NEW: Self = Self { rounds: 0, patience: LEAST_PATIENCE, credit: 0, pushed: None };

    fn waits_at_once(self) -> bool {
        self.pushed.is_none() && self.rounds >= self.patience
    }

    fn after_push(self, now: Instant, has_run_here: bool) -> Self {
        let rounds = if self.pushed.is_some() { 0 } else { self.rounds };
        Self { rounds, pushed: Some((now, has_run_here)), ..self }
    }

    fn after_wait(self, delay: Duration, has_run_here: bool) -> Self {
        let next = Self { rounds: self.rounds.saturating_add(1), pushed: None, ..self };
        if !has_run_here {
            next
        } else if delay < AT_ONCE {
            Self { patience: LEAST_PATIENCE, credit: MOST_CREDIT.min(self.credit + 1), ..next }
        } else if self.credit > 0 {
            Self { credit: self.credit - 1, ..next }
        } else {
            Self { rounds: 0, patience: MOST_PATIENCE.min(2 * self.patience), ..next }
        }
    }
}

thread_local!(static HABIT: Cell<Habit> = const { Cell::new(Habit::NEW) });

pub fn waits_at_once() -> bool {
    HABIT.get().waits_at_once()
}

pub fn note_push(has_run_here: bool) {
    HABIT.set(HABIT.get().after_push(Instant::now(), has_run_here));
}

pub fn note_wait() {
    if let Some((pushed_at, has_run_here)) = HABIT.get().pushed {
        HABIT.set(HABIT.get().after_wait(pushed_at.elapsed(), has_run_here));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The habit after some rounds, and in how many of those the thread ran the operation itself.
    fn play(mut habit: Habit, rounds: usize, is_late: impl Fn(usize, bool) -> bool) -> (Habit, usize) {
        let mut run_here = 0;
        for round in 0..rounds {
            let runs_here = habit.waits_at_once();
            run_here += usize::from(runs_here);
            let delay = if is_late(round, runs_here) { 2 * AT_ONCE } else { Duration::ZERO };
            habit = habit.after_push(Instant::now(), runs_here).after_wait(delay, runs_here);
        }
        (habit, run_here)
    }

    #[test]
    fn neither_a_worker_in_the_way_nor_a_rare_delay_hides_the_habit() {
        assert_eq!(play(Habit::NEW, 100, |round, runs_here| !runs_here || round % 10 == 0).1, 97);
    }

    #[test]
    fn a_thread_with_other_work_is_seldom_held_up() {
        assert_eq!(play(Habit::NEW, 1000, |_, _| true).1, 8);
    }

    #[test]
    fn a_second_push_ends_the_habit() {
        let (habit, _) = play(Habit::NEW, 10, |_, _| false);
        assert!(habit.waits_at_once());
        let pushed_twice = habit.after_push(Instant::now(), true).after_push(Instant::now(), false);
        assert!(!pushed_twice.after_wait(Duration::ZERO, false).waits_at_once());
    }
}
