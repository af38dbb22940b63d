//! Where the runtime reports its operators and its memory. While the profiler is off, each costs one load.

use std::cell::Cell;
use std::sync::Arc;

use mxide_graph::{Node, Op};
use mxide_tensor::{Device, lock};

use super::event::{Event, Kind, Moment, STORAGE, Step, device_name};
use super::{API, IMPERATIVE, MEMORY, PROFILER, SYMBOLIC, active, record};

const OPERATOR: &str = "operator";
const CUSTOM_OPERATOR: &str = "Custom Operator";
const C_API: &str = "MXNET_C_API";

thread_local! {
    /// Whether the plan that this thread is about to run is to report its steps.
    static REPORTS_STEPS: Cell<bool> = const { Cell::new(false) };
    /// The front end's operator whose callback this thread is in.
    static CUSTOM: Cell<Option<Arc<str>>> = const { Cell::new(None) };
    /// The operator whose gradient this thread is scheduling.
    static DIFFERENTIATED: Cell<&'static str> = const { Cell::new("") };
}

fn time_operator<T>(category: &str, name: &str, step: Option<Step>, device: Device, work: impl FnOnce() -> T) -> T {
    let start = Moment::now();
    let result = work();
    record(&Event { category, name, start, kind: Kind::Operator { length: start.elapsed(), device, step } });
    result
}

/// As MXNet names an operator's gradient.
fn backward_name(operator: &str) -> String {
    format!("_backward_{}", operator.trim_start_matches('_'))
}

/// What to record of an operation. It is settled when the operation is scheduled, however much later that runs.
pub enum Watch {
    Nothing,
    Steps,
    Operator { category: &'static str, name: Box<str> },
}

impl Watch {
    #[inline]
    pub fn of(op: &Op) -> Self {
        match active() {
            0 => Self::Nothing,
            kinds => Self::among(kinds, op),
        }
    }

    fn among(kinds: u8, op: &Op) -> Self {
        // Only the plan of a whole symbol has no name.
        if op.name().is_empty() {
            return if kinds & SYMBOLIC == 0 { Self::Nothing } else { Self::Steps };
        }
        if kinds & IMPERATIVE == 0 {
            return Self::Nothing;
        }
        let name = match DIFFERENTIATED.get() {
            "" => op.name().into(),
            operator => backward_name(operator),
        };
        match CUSTOM.try_with(|custom| custom.take().inspect(|name| custom.set(Some(name.clone())))) {
            Ok(Some(caller)) => Self::Operator { category: CUSTOM_OPERATOR, name: format!("{caller}::{name}").into() },
            _ => Self::Operator { category: OPERATOR, name: name.into() },
        }
    }

    pub fn run<T>(self, device: Device, work: &dyn Fn() -> T) -> T {
        match self {
            Self::Nothing => work(),
            Self::Steps => {
                REPORTS_STEPS.set(true);
                let result = work();
                REPORTS_STEPS.set(false);
                result
            }
            Self::Operator { category, name } => time_operator(category, &name, None, device, work),
        }
    }
}

/// Times the steps of one run of a plan, if its operation is watched.
pub struct Steps(Option<Device>);

impl Steps {
    /// A plan inside a step is part of that step, so the request is used up.
    pub fn begin(device: Device) -> Self {
        Self(REPORTS_STEPS.take().then_some(device))
    }

    pub fn are_timed(&self) -> bool {
        self.0.is_some()
    }

    pub fn run<T>(&self, node: &Node, work: impl FnOnce() -> T) -> T {
        let (Some(device), Some(op)) = (self.0, &node.op) else { return work() };
        let layer = &node.name;
        let chosen = if layer.operator.is_empty() { op.name() } else { layer.operator };
        let operator = &if layer.is_backward { backward_name(chosen) } else { chosen.into() };
        if layer.is_empty() {
            return time_operator(OPERATOR, operator, None, device, work);
        }
        let layer = &if layer.is_backward { format!("{layer}_backward") } else { layer.to_string() };
        // What a pass made means nothing to the user without the layer that it came from.
        let is_made = op.source().is_none() || node.name.is_backward;
        let name = if is_made { format!("{layer} ({})", op.name()) } else { op.name().into() };
        time_operator(OPERATOR, &name, Some(Step { layer, operator }), device, work)
    }
}

/// What `schedule` schedules is listed as the gradient of an operator.
pub fn gradient_of<T>(operator: &'static str, schedule: impl FnOnce() -> T) -> T {
    let outer = DIFFERENTIATED.replace(operator);
    let result = schedule();
    DIFFERENTIATED.set(outer);
    result
}

/// Runs a function of the C API. Its name is worked out only if it is recorded, and `None` leaves it out.
#[inline]
pub fn api_call<T>(name: impl FnOnce() -> Option<&'static str>, call: impl FnOnce() -> T) -> T {
    let start = (active() & API != 0).then(Moment::now);
    let result = call();
    if let Some(start) = start
        && let Some(name) = name()
    {
        record(&Event { category: C_API, name, start, kind: Kind::Nested(start.elapsed()) });
    }
    result
}

pub fn is_timing() -> bool {
    active() & (IMPERATIVE | SYMBOLIC) != 0
}

/// Runs work that no call has asked for by name.
pub fn own_work<T>(name: &str, device: Device, work: impl FnOnce() -> T) -> T {
    if is_timing() { time_operator(OPERATOR, name, None, device, work) } else { work() }
}

/// Runs an operator that a GPU has no kernel for.
pub fn through_cpu<T>(name: &str, device: Device, work: impl FnOnce() -> T) -> T {
    if is_timing() { time_operator(OPERATOR, &format!("{name} (through the CPU)"), None, device, work) } else { work() }
}

/// Runs a callback of a front end's operator. Its time, and the operators that it calls, are listed under `name`.
pub fn custom_operator<T>(name: &str, callback: impl FnOnce() -> T) -> T {
    if !is_timing() {
        return callback();
    }
    let (outer, start) = (CUSTOM.replace(Some(name.into())), Moment::now());
    let result = callback();
    let kind = Kind::Task(start.elapsed());
    CUSTOM.set(outer);
    record(&Event { category: CUSTOM_OPERATOR, name: &format!("{name}::pure_python"), start, kind });
    result
}

/// Memory that counts as in use until this is dropped. Only what is allocated while the profiler runs is counted.
pub struct Allocation {
    device: Device,
    bytes: usize,
}

impl Allocation {
    #[inline]
    pub fn track(device: Device, bytes: impl FnOnce() -> usize) -> Option<Self> {
        let bytes = (active() & MEMORY != 0).then(bytes).filter(|&bytes| bytes > 0)?;
        count_bytes(device, bytes as i128);
        Some(Self { device, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        count_bytes(self.device, -(self.bytes as i128));
    }
}

fn count_bytes(device: Device, change: i128) {
    let mut profiler = lock(&PROFILER);
    let in_use = profiler.bytes_in_use.entry(device).or_default();
    *in_use += change;
    let kind = Kind::Counter(*in_use);
    if active() & MEMORY != 0 {
        let name = &format!("Memory: {}", device_name(device));
        profiler.record(&Event { category: STORAGE, name, start: Moment::now(), kind });
    }
}
