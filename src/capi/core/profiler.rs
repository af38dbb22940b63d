//! The profiler, and the objects that a program records with it.

use std::io::Write;

use mxide_graph::params::{Param, Params};
pub use mxide_runtime::profiler::Span;
use mxide_runtime::profiler::{self, Config, Counter, Domain, Format, MarkerScope, Order, SortKey};

use crate::boundary::prelude::*;
use crate::kvstore::KvStore;

// Programs rely on a trace being written when they exit. Being the first to ask, this comes after their own handlers.
mxide_sys::on_load!(mxide_sys::hooks::at_exit(finish_trace));

extern "C" fn finish_trace() {
    if let Err(error) = mxide_tensor::Error::catch(profiler::finish) {
        let _ = writeln!(std::io::stderr(), "mxide: the profile is incomplete: {error}");
    }
}

/// One kind of handle, since one function destroys them all.
pub enum Object {
    Domain(Domain),
    Span(Span),
    Counter(Counter),
}

impl Handle for Object {
    const KIND: &str = "Profile";
}

pub fn with_domain<T>(handle: ProfileHandle, work: impl FnOnce(&Domain) -> Result<T>) -> Result<T> {
    let Object::Domain(domain) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a domain") };
    work(domain)
}

pub fn with_span(handle: ProfileHandle, work: impl FnOnce(&Span) -> Result<()>) -> Result<()> {
    let Object::Span(span) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a task, frame or event") };
    work(span)
}

pub fn with_counter(handle: ProfileHandle, work: impl FnOnce(&Counter)) -> Result<()> {
    let Object::Counter(counter) = &*lookup(handle)? else { bail!("the handle {handle:?} is not a counter") };
    work(counter);
    Ok(())
}

pub fn domain(name: &str) -> ProfileHandle {
    register(Object::Domain(Domain(name.into())))
}

pub fn start(handle: ProfileHandle) -> Result<()> {
    with_span(handle, |span| {
        span.start();
        Ok(())
    })
}

pub fn mark(domain: ProfileHandle, name: &str, scope: &str) -> Result<()> {
    with_domain(domain, |domain| MarkerScope::parse(scope).map(|scope| domain.mark(name, scope)))
}

/// A domain stays, since its objects may outlive it.
pub fn destroy(handle: ProfileHandle) -> Result<()> {
    match *lookup(handle)? {
        Object::Domain(_) => Ok(()),
        _ => free::<Object>(handle),
    }
}

/// Whose profiler is meant.
pub enum Process {
    This,
    Servers(KVStoreHandle),
}

/// What servers are told to do. The numbers are those of MXNet's protocol.
enum Command {
    Configure = 0,
    SetState = 1,
    Pause = 2,
    Dump = 3,
}

impl Process {
    /// As in MXNet, every code but 1 is this process.
    pub fn from_code(code: c_int, store: KVStoreHandle) -> Self {
        if code == 1 { Self::Servers(store) } else { Self::This }
    }

    fn run(self, command: Command, argument: &str, here: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self::Servers(store) = self else { return here() };
        ensure!(!store.is_null(), "there are no servers to profile without a cluster's store");
        lookup::<KvStore>(store)?.profile_servers(command as u8, argument)
    }

    fn switch(self, command: Command, is_on: bool, here: impl FnOnce(bool) -> Result<()>) -> Result<()> {
        self.run(command, if is_on { "1" } else { "0" }, || here(is_on))
    }

    /// As in MXNet, every state but 1 stops it.
    pub fn set_state(self, state: c_int) -> Result<()> {
        self.switch(Command::SetState, state == 1, profiler::set_running)
    }

    pub fn set_paused(self, is_paused: bool) -> Result<()> {
        self.switch(Command::Pause, is_paused, |is_paused| {
            profiler::set_paused(is_paused);
            Ok(())
        })
    }

    pub fn dump(self, is_finished: bool) -> Result<()> {
        self.switch(Command::Dump, is_finished, profiler::dump)
    }
}

/// The store, which may be null, is for `profile_process=server`.
pub fn configure(settings: &Attrs, store: KVStoreHandle) -> Result<()> {
    let config = Config::parse(settings)?;
    let process = if config.is_for_servers() { Process::Servers(store) } else { Process::This };
    let own = settings.iter().filter(|(key, _)| *key != "profile_process");
    let text = own.map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(",");
    process.run(Command::Configure, &text, || profiler::configure(&config))
}

pub fn summarize(format: c_int, sort_by: c_int, is_ascending: bool, resets: bool) -> Result<String> {
    let format = match format {
        0 => Format::Table,
        1 => Format::Json,
        _ => bail!("the format must be 0 (table) or 1 (JSON), but is {format}"),
    };
    let keys = [SortKey::Total, SortKey::Average, SortKey::Least, SortKey::Most, SortKey::Count];
    let key = *keys.get(sort_by as usize).ok_or_else(|| error!("sort_by must be from 0 to 4, but is {sort_by}"))?;
    Ok(profiler::summarize(format, Order { key, is_ascending }, resets))
}
