//! Records what runs and for how long, as a Chrome trace and as a summary.

mod config;
mod event;
mod hooks;
mod objects;
mod summary;
mod trace;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

pub use config::Config;
use event::Event;
pub(crate) use hooks::{Allocation, Steps, Watch};
pub use hooks::{api_call, custom_operator};
pub(crate) use hooks::{gradient_of, is_timing, own_work, through_cpu};
use mxide_tensor::{Device, Result, ensure, lock};
pub use objects::{Counter, Domain, MarkerScope, Span};
use rustc_hash::FxHashMap;
use summary::Summary;
pub use summary::{Format, Order, SortKey};
use trace::Trace;

// The first four have the values that MXNET_PROFILER_MODE gives them.
const SYMBOLIC: u8 = 1;
const IMPERATIVE: u8 = 2;
const API: u8 = 4;
const MEMORY: u8 = 8;
const RECORDING: u8 = 16;
/// The environment is read on first use, so that nothing starts when the library is loaded.
const UNINITIALIZED: u8 = 128;

/// What is being recorded: zero while the profiler is off or paused.
static ACTIVE: AtomicU8 = AtomicU8::new(UNINITIALIZED);

static PROFILER: LazyLock<Mutex<Profiler>> = LazyLock::new(|| {
    mxide_engine::hold_across_fork(|| Box::new(Forking { profiler: lock(&PROFILER), parent: std::process::id() }));
    let (kinds, is_running) = config::from_environment();
    let mut profiler = Profiler { kinds, is_running, has_run: is_running, ..Profiler::default() };
    if is_running {
        profiler.trace.begin();
    }
    profiler.publish();
    profiler.into()
});

#[derive(Default)]
struct Profiler {
    kinds: u8,
    is_running: bool,
    is_paused: bool,
    has_run: bool,
    trace: Trace,
    summary: Option<Summary>,
    bytes_in_use: FxHashMap<Device, i128>,
    dump_period: Option<Duration>,
    /// Dropping it ends the thread that dumps periodically.
    timer: Option<mpsc::Sender<()>>,
}

impl Profiler {
    fn publish(&self) {
        ACTIVE.store(if self.is_running && !self.is_paused { self.kinds | RECORDING } else { 0 }, Relaxed);
    }

    fn record(&mut self, event: &Event) {
        self.trace.add(event);
        if let Some(summary) = &mut self.summary {
            summary.add(event);
        }
    }

    fn start_timer(&mut self) -> Result<()> {
        let is_needed = self.timer.is_none() && self.trace.is_open();
        let Some(period) = self.dump_period.filter(|_| is_needed) else { return Ok(()) };
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().name("mxide-profiler".into()).spawn(move || {
            while receiver.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                lock(&PROFILER).trace.write_pending();
            }
        })?;
        self.timer = Some(sender);
        Ok(())
    }
}

/// A forked child starts with the profiler off, so that it never writes to its parent's file.
struct Forking {
    profiler: MutexGuard<'static, Profiler>,
    parent: u32,
}

impl Drop for Forking {
    fn drop(&mut self) {
        if std::process::id() != self.parent {
            let bytes_in_use = std::mem::take(&mut self.profiler.bytes_in_use);
            let fresh = Profiler { kinds: self.profiler.kinds, bytes_in_use, ..Profiler::default() };
            // The timer's channel may be locked by a thread that the child does not have.
            std::mem::forget(std::mem::replace(&mut *self.profiler, fresh));
            self.profiler.publish();
        }
    }
}

#[inline]
fn active() -> u8 {
    match ACTIVE.load(Relaxed) {
        UNINITIALIZED => initialize(),
        kinds => kinds,
    }
}

#[cold]
fn initialize() -> u8 {
    LazyLock::force(&PROFILER);
    ACTIVE.load(Relaxed)
}

fn record(event: &Event) {
    lock(&PROFILER).record(event);
}

pub fn configure(config: &Config) -> Result<()> {
    let (path, dump_period) = (config.path()?, config.dump_period()?);
    let mut profiler = lock(&PROFILER);
    profiler.trace.redirect(path);
    if profiler.is_running {
        profiler.trace.begin();
    }
    profiler.summary = config.aggregate_stats.then(|| profiler.summary.take().unwrap_or_default());
    (profiler.kinds, profiler.dump_period, profiler.timer) = (config.kinds(), dump_period, None);
    profiler.publish();
    profiler.start_timer()
}

pub fn set_running(is_running: bool) -> Result<()> {
    let mut profiler = lock(&PROFILER);
    (profiler.is_running, profiler.is_paused) = (is_running, false);
    if is_running {
        profiler.has_run = true;
        profiler.trace.begin();
    }
    profiler.publish();
    profiler.start_timer()
}

pub fn set_paused(is_paused: bool) {
    let mut profiler = lock(&PROFILER);
    profiler.is_paused = is_paused;
    profiler.publish();
}

/// Writes the events so far. After a dump that `is_last`, the file is left alone until the profiler is started again.
pub fn dump(is_last: bool) -> Result<()> {
    let mut profiler = lock(&PROFILER);
    ensure!(profiler.has_run, "the profiler has not been run, so there is nothing to dump");
    if is_last {
        profiler.timer = None;
        profiler.trace.end();
    } else {
        profiler.trace.write_pending();
    }
    profiler.trace.take_failure()
}

/// Completes the trace, if there is one. It is for the end of the process.
pub fn finish() -> Result<()> {
    let has_trace = ACTIVE.load(Relaxed) != UNINITIALIZED && lock(&PROFILER).trace.is_open();
    if has_trace { dump(true) } else { Ok(()) }
}

/// The statistics, which are empty unless the configuration asks for them. It brings the trace up to date too.
pub fn summarize(format: Format, order: Order, resets: bool) -> String {
    let mut profiler = lock(&PROFILER);
    profiler.trace.write_pending();
    let Some(summary) = &mut profiler.summary else { return String::new() };
    let text = summary.print(format, order);
    if resets {
        *summary = Summary::default();
    }
    text
}
