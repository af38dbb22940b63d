//! The spans, counters and markers that a program records for itself.

use std::sync::Mutex;

use mxide_graph::choice;
use mxide_tensor::{Result, error, lock};

use super::event::{Event, Kind, Moment};
use super::{active, record};

choice! {
    /// How far a viewer draws a marker.
    pub enum MarkerScope { Global = "global", Process = "process", Thread = "thread", Task = "task", Marker = "marker" }
}

fn record_if_active(category: &str, name: &str, start: Moment, kind: Kind) {
    if active() != 0 {
        record(&Event { category, name, start, kind });
    }
}

/// A heading for a program's own records.
pub struct Domain(pub String);

impl Domain {
    pub fn task(&self, name: &str) -> Span {
        Span::new(self.0.clone(), name, true)
    }

    pub fn frame(&self, name: &str) -> Span {
        Span::new(format!("{},frame", self.0), name, true)
    }

    pub fn counter(&self, name: &str) -> Counter {
        Counter { category: self.0.clone(), name: name.into(), value: Mutex::default() }
    }

    pub fn mark(&self, name: &str, scope: MarkerScope) {
        record_if_active(&format!("{},instant_marker", self.0), name, Moment::now(), Kind::Marker(scope));
    }
}

/// A task, frame or event, which may be timed many times.
pub struct Span {
    category: String,
    name: String,
    may_overlap: bool,
    start: Mutex<Option<Moment>>,
}

impl Span {
    fn new(category: String, name: &str, may_overlap: bool) -> Self {
        Self { category, name: name.into(), may_overlap, start: Mutex::default() }
    }

    pub fn event(name: &str) -> Self {
        Self::new("event".into(), name, false)
    }

    pub fn start(&self) {
        *lock(&self.start) = Some(Moment::now());
    }

    pub fn stop(&self) -> Result<()> {
        let start = lock(&self.start).ok_or_else(|| error!("{:?} was stopped, but never started", self.name))?;
        let kind = if self.may_overlap { Kind::Task } else { Kind::Nested };
        record_if_active(&self.category, &self.name, start, kind(start.elapsed()));
        Ok(())
    }
}

pub struct Counter {
    category: String,
    name: String,
    /// Wide enough for any unsigned value, and for going below zero.
    value: Mutex<i128>,
}

impl Counter {
    pub fn set(&self, value: u64) {
        self.update(|_| value.into());
    }

    pub fn adjust(&self, change: i64) {
        self.update(|value| value.saturating_add(change.into()));
    }

    fn update(&self, next: impl FnOnce(i128) -> i128) {
        let mut value = lock(&self.value);
        *value = next(*value);
        record_if_active(&self.category, &self.name, Moment::now(), Kind::Counter(*value));
    }
}
