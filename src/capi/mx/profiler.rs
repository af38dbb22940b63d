//! The profiler, and the objects that a program records with it.

use std::io::Write;

use mxide_graph::params::{Param, Params};
use mxide_kvstore::Store;
use mxide_runtime::profiler::{self, Config, Counter, Domain, Format, MarkerScope, Order, SortKey, Span};

use crate::boundary::prelude::*;

/// Programs rely on a trace being written when they exit.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_term_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".fini_array"))]
static AT_EXIT: extern "C" fn() = finish_trace;

extern "C" fn finish_trace() {
    if let Err(error) = mxide_tensor::Error::catch(profiler::finish) {
        let _ = writeln!(std::io::stderr(), "mxide: the profile is incomplete: {error}");
    }
}

/// One kind of handle, since one function destroys them all.
enum Object {
    Domain(Domain),
    Span(Span),
    Counter(Counter),
}

impl Handle for Object {
    const KIND: &str = "Profile";
}

fn with_domain<T>(handle: ProfileHandle, work: impl FnOnce(&Domain) -> Result<T>) -> Result<T> {
    let Object::Domain(domain) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a domain") };
    work(domain)
}

fn with_span(handle: ProfileHandle, work: impl FnOnce(&Span) -> Result<()>) -> Result<()> {
    let Object::Span(span) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a task, frame or event") };
    work(span)
}

fn with_counter(handle: ProfileHandle, work: impl FnOnce(&Counter)) -> Result<()> {
    let Object::Counter(counter) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a counter") };
    work(counter);
    Ok(())
}

/// # Safety
/// The header's contract.
unsafe fn create(name: *const c_char, out: *mut ProfileHandle, make: impl FnOnce(&str) -> Result<Object>) -> c_int {
    // SAFETY: the caller's.
    let (name, out) = unsafe { (text(name), Out::new(out)) };
    guard(|| out.set(register(make(name?)?)))
}

/// Makes a call in this process (0), or has a store's servers (1) make the call with that number.
fn on_process(
    process: c_int,
    store: KVStoreHandle,
    (call, argument): (u8, &dyn ToString),
    here: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match process {
        0 => here(),
        1 if store.is_null() => bail!("there are no servers to profile without a cluster's store"),
        1 => lookup::<Store>(store)?.profile_servers(call, &argument.to_string()),
        _ => bail!("the process to profile must be 0 (worker) or 1 (server), but is {process}"),
    }
}

/// Sets what is recorded and where it goes. A setting that is left out gets its default.
#[cfg(not(feature = "legacy"))]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSetProcessProfilerConfig(num_params, keys, vals, std::ptr::null_mut()) }
}

/// Sets the file of the trace, and whether it holds the steps of executors (0) or all operators (1).
#[cfg(feature = "legacy")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProfilerConfig(mode: c_int, filename: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let filename = unsafe { text(filename) };
    guard(|| {
        ensure!(matches!(mode, 0 | 1), "the profiler's mode must be 0 (symbolic) or 1 (all), but is {mode}");
        let (filename, profile_imperative) = (filename?.into(), mode == 1);
        let usual = Config::parse(&Default::default())?;
        profiler::configure(&Config {
            filename,
            profile_imperative,
            profile_memory: false,
            continuous_dump: false,
            ..usual
        })
    })
}

/// As `MXSetProfilerConfig`, and for a store's servers with `profile_process=server`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetProcessProfilerConfig(
    num_params: c_int,
    keys: *const *const c_char,
    vals: *const *const c_char,
    kvstore: KVStoreHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let attrs = unsafe { attrs(keys, vals, num_params) };
    guard(|| {
        let attrs = attrs?;
        let config = Config::parse(&attrs)?;
        let own = attrs.iter().filter(|(key, _)| *key != "profile_process");
        let text = own.map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(",");
        on_process(config.is_for_servers().into(), kvstore, (0, &text), || profiler::configure(&config))
    })
}

/// Starts (1) or stops (0) the profiler.
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProfilerState(state: c_int) -> c_int {
    MXSetProcessProfilerState(state, 0, std::ptr::null_mut())
}

/// As `MXSetProfilerState`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXSetProcessProfilerState(state: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    guard(|| {
        ensure!(matches!(state, 0 | 1), "the profiler's state must be 0 (stop) or 1 (run), but is {state}");
        on_process(profile_process, kvstore, (1, &state), || profiler::set_running(state == 1))
    })
}

/// Suspends recording, or resumes it if `paused` is 0.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfilePause(paused: c_int) -> c_int {
    MXProcessProfilePause(paused, 0, std::ptr::null_mut())
}

/// As `MXProfilePause`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXProcessProfilePause(paused: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    let pause = || {
        profiler::set_paused(paused != 0);
        Ok(())
    };
    guard(|| on_process(profile_process, kvstore, (2, &u8::from(paused != 0)), pause))
}

/// Writes the trace so far. If `finished`, nothing is added to it, and the next run begins a new one.
#[cfg(not(feature = "legacy"))]
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile(finished: c_int) -> c_int {
    MXDumpProcessProfile(finished, 0, std::ptr::null_mut())
}

/// Stops the profiler, and writes the trace.
#[cfg(feature = "legacy")]
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProfile() -> c_int {
    MXDumpProcessProfile(1, 0, std::ptr::null_mut())
}

/// As `MXDumpProfile`, for this process (0) or a store's servers (1).
#[unsafe(no_mangle)]
pub extern "C" fn MXDumpProcessProfile(finished: c_int, profile_process: c_int, kvstore: KVStoreHandle) -> c_int {
    guard(|| on_process(profile_process, kvstore, (3, &u8::from(finished != 0)), || profiler::dump(finished != 0)))
}

/// Gets the statistics as a table, longest total first. The text is empty unless `aggregate_stats` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAggregateProfileStatsPrint(out_str: *mut *const c_char, reset: c_int) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXAggregateProfileStatsPrintEx(out_str, reset, 0, 0, 0) }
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
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_str) };
    guard(|| {
        let format = match format {
            0 => Format::Table,
            1 => Format::Json,
            _ => bail!("the format must be 0 (table) or 1 (JSON), but is {format}"),
        };
        let keys = [SortKey::Total, SortKey::Average, SortKey::Least, SortKey::Most, SortKey::Count];
        let key = *keys.get(sort_by as usize).ok_or_else(|| error!("sort_by must be from 0 to 4, but is {sort_by}"))?;
        out.set(keep_text(&profiler::summarize(format, Order { key, is_ascending: ascending != 0 }, reset != 0)))
    })
}

/// Creates a heading for tasks, frames, counters and markers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateDomain(domain: *const c_char, out: *mut ProfileHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { create(domain, out, |name| Ok(Object::Domain(Domain(name.into())))) }
}

/// Creates a span of time that may overlap others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateTask(
    domain: ProfileHandle,
    task_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { create(task_name, out, |name| with_domain(domain, |domain| Ok(Object::Span(domain.task(name))))) }
}

/// Creates a span of time for something that repeats, such as a batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateFrame(
    domain: ProfileHandle,
    frame_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { create(frame_name, out, |name| with_domain(domain, |domain| Ok(Object::Span(domain.frame(name))))) }
}

/// Creates a span of one thread's time, in no domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateEvent(event_name: *const c_char, out: *mut ProfileHandle) -> c_int {
    // SAFETY: the header's contract.
    unsafe { create(event_name, out, |name| Ok(Object::Span(Span::event(name)))) }
}

/// Creates a counter, which starts at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXProfileCreateCounter(
    domain: ProfileHandle,
    counter_name: *const c_char,
    out: *mut ProfileHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { create(counter_name, out, |name| with_domain(domain, |domain| Ok(Object::Counter(domain.counter(name))))) }
}

/// Frees a task, frame, event or counter. A domain stays usable until the process ends.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDestroyHandle(frame_handle: ProfileHandle) -> c_int {
    guard(|| match *lookup(frame_handle)? {
        Object::Domain(_) => Ok(()),
        _ => free::<Object>(frame_handle),
    })
}

/// Starts timing a task, frame or event.
#[unsafe(no_mangle)]
pub extern "C" fn MXProfileDurationStart(duration_handle: ProfileHandle) -> c_int {
    guard(|| {
        with_span(duration_handle, |span| {
            span.start();
            Ok(())
        })
    })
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
    // SAFETY: the header's contract.
    let (name, scope) = unsafe { (text(instant_marker_name), text(scope)) };
    guard(|| {
        with_domain(domain, |domain| {
            domain.mark(name?, MarkerScope::parse(scope?)?);
            Ok(())
        })
    })
}
