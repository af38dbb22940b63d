//! Whether a thread waits for each large result as soon as it has asked for it, as a server does.
//!
//! Such a thread had better compute the result itself. Handing it to a worker takes two wake-ups, and the worker often
//! starts on the processor of a thread that it needs.

use std::cell::Cell;
use std::time::{Duration, Instant};

const AT_ONCE: Duration = Duration::from_micros(200);
/// So many times in a row make a habit.
const HABIT: u8 = 3;

thread_local! {
    /// When the last large operation was pushed, unless this thread has waited since.
    static PUSHED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static PROMPT_WAITS: Cell<u8> = const { Cell::new(0) };
}

pub fn waits_at_once() -> bool {
    PUSHED_AT.get().is_none() && PROMPT_WAITS.get() >= HABIT
}

pub fn note_push() {
    if PUSHED_AT.replace(Some(Instant::now())).is_some() {
        PROMPT_WAITS.set(0);
    }
}

pub fn note_wait() {
    if let Some(pushed_at) = PUSHED_AT.take() {
        PROMPT_WAITS.set(if pushed_at.elapsed() < AT_ONCE { PROMPT_WAITS.get().saturating_add(1) } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_push_or_a_late_wait_ends_the_habit() {
        let late_wait = || {
            PUSHED_AT.set(Some(Instant::now() - 2 * AT_ONCE));
            note_wait();
        };
        let two_pushes = || {
            note_push();
            note_push();
            note_wait();
        };
        for interruption in [late_wait, two_pushes] {
            PROMPT_WAITS.set(HABIT);
            assert!(waits_at_once());
            interruption();
            assert!(!waits_at_once());
        }
    }
}
