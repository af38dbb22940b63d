//! Decides whether a connection comes from the member that it says it does.
//!
//! The protocol has no authentication, and a Python server runs what a worker sends it. So a member is believed only
//! from the address at which it listens, and only on its first connection.

use std::net::{IpAddr, Ipv4Addr};

use mxide_tensor::{Result, ensure, error, lock};

use super::Node;
use crate::ps::address::{self, Named, SCHEDULER};
use crate::ps::message::Member;
use crate::settings;

/// Fails unless a connection from `source` may be that of `member`.
pub fn check_source(member: &Member, source: IpAddr) -> Result<()> {
    let is_behind_service = member.id == SCHEDULER && settings::is_on("DMLC_USE_KUBERNETES")?;
    if is_behind_service || settings::is_on("MXIDE_ALLOW_NAT")? {
        return Ok(());
    }
    // MXNet's nodes choose no source, and the system's choice for every loopback address is this one.
    let is_own = |own: IpAddr| own == source || own.is_loopback() && source == Ipv4Addr::LOCALHOST;
    ensure!(
        address::all_of(member)?.iter().any(|own| is_own(own.ip())),
        "it comes from {source}, but says it is the node at {}:{}; \
         set MXIDE_ALLOW_NAT=1 on all nodes if the network changes addresses",
        member.host,
        member.port
    );
    Ok(())
}

impl Node {
    /// Takes a new connection as the one on which member `id` sends.
    pub(super) fn recognise(&self, id: i32, source: IpAddr) -> Result<()> {
        // A member may connect before the scheduler's list has come here.
        self.wait(lock(&self.state), 0, |state| id == SCHEDULER || state.id.is_some() || state.is_closed)?;
        let member = lock(&self.state).members.get(&id).cloned();
        let member = member.ok_or_else(|| error!("the cluster has no node {id}"))?;
        check_source(&member, source)?;
        let is_first = lock(&self.state).connected.insert(id);
        ensure!(is_first, "it says it is {}, which has connected before", Named(&member));
        Ok(())
    }
}
