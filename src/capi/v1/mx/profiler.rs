//! The profiler, and the objects that a program records with it.

use mxide_capi_core::profiler::{self, Object, Process, Span, with_counter, with_domain, with_span};

use crate::prelude::*;

/// As `MXSetProfilerConfig`, and for a store's servers with `profile_process=server`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProcessProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
    kvstore: KVStoreHandle,
) -> c_int {
    guard(|| profiler::configure(&attrs(keys, vals, num_params)?, kvstore))
}

/// Starts (1) or stops (0) the profiler.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProfilerState(state: c_int) -> c_int {
    guard(|| Process::This.set_state(state))
}

/// As `MXSetProfilerState`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProcessProfilerState(state: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    guard(|| Process::from_code(profile_process, kvstore).set_state(state))
}

/// Suspends recording, or resumes it if `paused` is 0.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfilePause(paused: c_int) -> c_int {
    guard(|| Process::This.set_paused(paused != 0))
}

/// As `MXProfilePause`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXProcessProfilePause(paused: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    guard(|| Process::from_code(profile_process, kvstore).set_paused(paused != 0))
}

/// As `MXDumpProfile`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProcessProfile(finished: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    guard(|| Process::from_code(profile_process, kvstore).dump(finished != 0))
}

/// Gets the statistics as a table, longest total first. The text is empty unless `aggregate_stats` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrint(out_str: *mut *const c_char, reset: c_int) -> c_int {
    let out = TextOut::new(out_str);
    guard(|| out.set(&profiler::summarize(0, 0, false, reset != 0)?))
}

/// Gets the statistics as a table (`format` 0) or JSON (1), by total (`sort_by` 0), average, minimum, maximum or count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrintEx(
    out_str: *mut *const c_char,
    reset: c_int,
    format: c_int,
    sort_by: c_int,
    ascending: c_int,
) -> c_int {
    let out = TextOut::new(out_str);
    guard(|| out.set(&profiler::summarize(format, sort_by, ascending != 0, reset != 0)?))
}

/// Creates a heading for tasks, frames, counters and markers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateDomain(domain: *const c_char, out: *mut ProfileHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(profiler::domain(text(domain)?)))
}

/// Creates a span of time that may overlap others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateTask(
    domain: ProfileHandle,
    task_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| with_domain(domain, |domain| out.set(register(Object::Span(domain.task(text(task_name)?))))))
}

/// Creates a span of time for something that repeats, such as a batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateFrame(
    domain: ProfileHandle,
    frame_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| with_domain(domain, |domain| out.set(register(Object::Span(domain.frame(text(frame_name)?))))))
}

/// Creates a span of one thread's time, in no domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateEvent(event_name: *const c_char, out: *mut ProfileHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(Object::Span(Span::event(text(event_name)?)))))
}

/// Creates a counter, which starts at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateCounter(
    domain: ProfileHandle,
    counter_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| with_domain(domain, |domain| out.set(register(Object::Counter(domain.counter(text(counter_name)?))))))
}

/// Frees a task, frame, event or counter. A domain stays usable until the process ends.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDestroyHandle(frame_handle: ProfileHandle) -> c_int {
    guard(|| profiler::destroy(frame_handle))
}

/// Starts timing a task, frame or event.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStart(duration_handle: ProfileHandle) -> c_int {
    guard(|| profiler::start(duration_handle))
}

/// Records the time since a task, frame or event was started.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStop(duration_handle: ProfileHandle) -> c_int {
    guard(|| with_span(duration_handle, Span::stop))
}

/// Sets a counter.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileSetCounter(counter_handle: ProfileHandle, value: u64) -> c_int {
    guard(|| with_counter(counter_handle, |counter| counter.set(value)))
}

/// Adds to a counter.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileAdjustCounter(counter_handle: ProfileHandle, value: i64) -> c_int {
    guard(|| with_counter(counter_handle, |counter| counter.adjust(value)))
}

/// Marks this instant. The scope is `global`, `process`, `thread`, `task` or `marker`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileSetMarker(
    domain: ProfileHandle,
    instant_marker_name: *const c_char,
    scope: *const c_char,
) -> c_int {
    guard(|| profiler::mark(domain, text(instant_marker_name)?, text(scope)?))
}
