//! The variables that describe a cluster.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::Duration;

use mxide_tensor::{Result, bail, error, lock};

static OVERRIDES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Sets variables for this library alone, ahead of the environment's.
pub fn set_variables(variables: impl IntoIterator<Item = (String, String)>) {
    lock(&OVERRIDES).extend(variables);
}

pub fn text(name: &str) -> Option<String> {
    lock(&OVERRIDES).get(name).cloned().or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty())
}

pub fn optional<T: FromStr>(name: &str) -> Result<Option<T>> {
    let parse = |value: String| value.trim().parse().map_err(|_| error!("the variable {name} cannot be {value:?}"));
    text(name).map(parse).transpose()
}

pub fn is_on(name: &str) -> Result<bool> {
    Ok(optional::<i32>(name)?.is_some_and(|flag| flag > 0))
}

/// How long a peer may be silent before it counts as lost.
pub fn peer_timeout(default: Duration) -> Result<Duration> {
    Ok(optional::<u64>("MXIDE_PEER_TIMEOUT")?.map_or(default, |seconds| Duration::from_secs(seconds.max(1))))
}

pub fn required<T: FromStr>(name: &str) -> Result<T> {
    optional(name)?.ok_or_else(|| error!("a node of a cluster needs the variable {name}"))
}

/// The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server = 0,
    Worker = 1,
    Scheduler = 2,
}

impl Role {
    pub fn current() -> Result<Self> {
        match text("DMLC_ROLE").as_deref() {
            None | Some("worker") => Ok(Self::Worker),
            Some("server") => Ok(Self::Server),
            Some("scheduler") => Ok(Self::Scheduler),
            Some(other) => bail!("DMLC_ROLE must be worker, server or scheduler, not {other:?}"),
        }
    }
}
