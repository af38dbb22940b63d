//! The profiler's settings, from a caller or from the environment.

use std::path::PathBuf;
use std::time::Duration;

use mxide_graph::{choice, params};
use mxide_tensor::{Result, error};

use super::{API, IMPERATIVE, MEMORY, SYMBOLIC};
use crate::files::local_path;

pub(super) const DEFAULT_FILE: &str = "profile.json";
const EVERYTHING: u8 = SYMBOLIC | IMPERATIVE | API | MEMORY;
/// A shorter period would keep the profiler locked.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

choice! {
    pub enum Process { Worker = "worker", Server = "server" }
}

params! {
    pub struct Config {
        /// Record everything, whatever the other switches say.
        profile_all: bool = false,
        /// Record the steps of executors, cached operators and predictors.
        profile_symbolic: bool = true,
        /// Record operators that are called one at a time.
        profile_imperative: bool = true,
        /// Record how much memory is in use.
        profile_memory: bool = true,
        /// Record the calls of the C API.
        profile_api: bool = true,
        /// Where the trace goes.
        filename: String = DEFAULT_FILE.into(),
        /// Write the trace periodically.
        continuous_dump: bool = true,
        /// The seconds between those writes.
        dump_period: f32 = 1.0,
        /// Keep statistics for a summary.
        aggregate_stats: bool = false,
        /// Whose profiler this is for.
        profile_process: Process = Process::Worker,
    }
}

impl Config {
    pub fn is_for_servers(&self) -> bool {
        self.profile_process == Process::Server
    }

    pub(super) fn kinds(&self) -> u8 {
        let switches = [
            (self.profile_symbolic, SYMBOLIC),
            (self.profile_imperative, IMPERATIVE),
            (self.profile_api, API),
            (self.profile_memory, MEMORY),
        ];
        switches.into_iter().filter(|&(is_on, _)| is_on || self.profile_all).map(|(_, kind)| kind).sum()
    }

    pub(super) fn path(&self) -> Result<PathBuf> {
        local_path(&mxide_tensor::names::to_path(&self.filename)).map(PathBuf::from)
    }

    pub(super) fn dump_period(&self) -> Result<Option<Duration>> {
        let period = || {
            let period = Duration::try_from_secs_f32(self.dump_period).ok().filter(|_| self.dump_period > 0.0);
            let invalid = || error!("dump_period must be a positive number of seconds, but is {}", self.dump_period);
            Ok(period.ok_or_else(invalid)?.max(SHORTEST_PERIOD))
        };
        self.continuous_dump.then(period).transpose()
    }
}

/// What to record until there is a configuration, and whether to start at once.
pub(super) fn from_environment() -> (u8, bool) {
    let number = |name| std::env::var(name).ok()?.trim().parse::<u8>().ok();
    let kinds = match number("MXNET_PROFILER_MODE") {
        None => SYMBOLIC | MEMORY,
        Some(0) => SYMBOLIC,
        Some(1) => EVERYTHING,
        Some(bits) => bits & EVERYTHING,
    };
    (kinds, number("MXNET_PROFILER_AUTOSTART").is_some_and(|value| value != 0))
}
