//! Errors that wait to be reported. Each lives as long as a variable has it, so none is lost however many there are.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mxide_tensor::Error;

/// The most different errors that are kept for a wait on everything, which reports just one. Variables keep their own.
const MOST_NEWS: usize = 4096;

/// Why a variable's contents are not what was asked for. Everything that is computed from them shares it.
#[derive(Clone)]
pub struct Failure(Arc<Cause>);

struct Cause {
    error: Error,
    number: u64,
    is_reported: AtomicBool,
}

#[derive(Default)]
pub struct Failures {
    count: u64,
    /// Failures with a lower number went with one that a wait on everything reported.
    first_open: u64,
    /// The errors whose like has not been reported, and the number of each one's first failure.
    news: HashMap<Error, u64>,
}

impl Failures {
    pub fn add(&mut self, error: Error) -> Failure {
        let number = self.count;
        self.count += 1;
        if self.news.len() < MOST_NEWS {
            self.news.entry(error.clone()).or_insert(number);
        }
        Failure(Arc::new(Cause { error, number, is_reported: false.into() }))
    }

    pub fn is_open(&self, failure: &Failure) -> bool {
        failure.0.number >= self.first_open && !failure.0.is_reported.load(Relaxed)
    }

    pub fn report(&mut self, failure: &Failure) -> Error {
        failure.0.is_reported.store(true, Relaxed);
        self.news.remove(&failure.0.error);
        failure.0.error.clone()
    }

    /// Reports the oldest error that is news. As in MXNet, that settles all the others too.
    pub fn report_oldest(&mut self) -> Option<Error> {
        let (error, _) = self.news.drain().min_by_key(|&(_, number)| number)?;
        self.first_open = self.count;
        Some(error)
    }
}

#[cfg(test)]
mod tests {
    use mxide_tensor::error;

    use super::*;

    #[test]
    fn a_failure_stays_open_until_it_is_reported_however_many_follow() {
        let mut failures = Failures::default();
        let all: Vec<_> = (0..3 * MOST_NEWS).map(|index| failures.add(error!("{index}"))).collect();
        for (index, failure) in all.iter().enumerate().skip(1) {
            assert!(failures.is_open(failure));
            assert_eq!(failures.report(failure), error!("{index}"));
            assert!(!failures.is_open(failure));
        }
        assert_eq!(failures.report_oldest(), Some(error!("0")));
        assert!(!failures.is_open(&all[0]));
    }

    #[test]
    fn a_wait_that_reports_nothing_settles_nothing() {
        let mut failures = Failures::default();
        let [first, second] = [(); 2].map(|()| failures.add(error!("the same")));
        failures.report(&first);
        assert_eq!(failures.report_oldest(), None);
        assert!(failures.is_open(&second));
    }
}
