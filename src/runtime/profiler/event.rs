//! What the profiler records.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use mxide_tensor::Device;

use super::MarkerScope;

/// The category of the counters whose values are bytes.
pub const STORAGE: &str = "Device Storage";

pub struct Event<'a> {
    pub category: &'a str,
    pub name: &'a str,
    pub start: Moment,
    pub kind: Kind<'a>,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Operator {
        length: Duration,
        device: Device,
        step: Option<Step<'a>>,
    },
    /// A span that lies wholly inside or outside each other one of its thread.
    Nested(Duration),
    /// A span that may overlap others.
    Task(Duration),
    Counter(i128),
    Marker(MarkerScope),
}

/// The user's layer that a step of a plan serves, and that layer's operator.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub layer: &'a str,
    pub operator: &'a str,
}

/// When and on which thread something happens.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Since 1970, so that several processes' traces line up, but by a clock that never jumps.
    pub time: Duration,
    pub thread: u32,
}

impl Moment {
    pub fn now() -> Self {
        static ORIGIN: OnceLock<(Instant, Duration)> = OnceLock::new();
        static LAST_THREAD: AtomicU32 = AtomicU32::new(0);
        thread_local! {
            static THREAD: u32 = LAST_THREAD.fetch_add(1, Relaxed) + 1;
        }
        let origin = ORIGIN.get_or_init(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
        Self { time: origin.1 + origin.0.elapsed(), thread: THREAD.with(|&thread| thread) }
    }

    pub fn elapsed(self) -> Duration {
        Self::now().time.saturating_sub(self.time)
    }
}

pub fn device_name(device: Device) -> String {
    device.to_string().replace('(', "/").replace(')', "")
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
