//! What a node does with each kind of message.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, MutexGuard};

use mxide_tensor::{Result, bail, ensure, error, lock};

use super::members::check_source;
use super::{Event, Node, Pending, State};
use crate::ps::address::{self, EVERYONE, Named, SCHEDULER, SERVERS, WORKERS, is_in};
use crate::ps::message::{Control, Header, Incoming, Member, UNSET};
use crate::settings::Role;

impl Node {
    pub(super) fn receive(self: &Arc<Self>, sender: Option<i32>, source: IpAddr, message: Incoming) -> Result<()> {
        // A name may take long to resolve, so this comes before the lock.
        for newcomer in message.header.control.iter().filter(|_| sender.is_none()).filter_map(|it| it.members.first()) {
            check_source(&Member { id: UNSET, ..newcomer.clone() }, source)?;
        }
        let (mut state, header, is_scheduler) = (lock(&self.state), &message.header, self.role == Role::Scheduler);
        match (header.control.as_ref().map(|control| (control.kind, control)), sender) {
            (Some((Control::JOIN, control)), None) if is_scheduler => self.admit(&mut state, &control.members)?,
            (Some((Control::JOIN, control)), Some(SCHEDULER)) => self.meet(&mut state, &control.members)?,
            (_, None) => bail!("the sender is not in the cluster"),
            (Some((Control::BARRIER, control)), _) if header.is_request => {
                ensure!(
                    is_scheduler && (1..=EVERYONE).contains(&control.group),
                    "no group {} meets here",
                    control.group
                );
                let (ids, arrivals) = (state.ids(control.group), &mut state.arrivals[control.group as usize]);
                *arrivals = (*arrivals + 1) % ids.len();
                for id in if *arrivals == 0 { ids } else { Vec::new() } {
                    self.send_locked(&mut state, id, Header::control(Control::BARRIER, Vec::new()));
                }
            }
            (Some((Control::BARRIER, _)), Some(SCHEDULER)) => state.barriers_passed += 1,
            (Some((Control::HEARTBEAT, control)), Some(sender)) if !control.members.is_empty() => {
                if is_scheduler {
                    self.send_locked(&mut state, sender, Header::control(Control::HEARTBEAT, vec![self.own.clone()]));
                }
            }
            (Some((Control::HEARTBEAT, _)), Some(sender)) if header.body.is_empty() => {
                let _ = self.events.send(Event::Gone(sender, error!("{} has left", Named(&state.members[&sender]))));
            }
            (Some((Control::HEARTBEAT, _)), _) => {
                self.record_loss(&mut state, header.code, error!("{}", String::from_utf8_lossy(&header.body)));
            }
            (Some((Control::RECEIPT, _)), _) => bail!("the sender runs MXNet with PS_RESEND, which mxide cannot serve"),
            (Some((kind, _)), _) => bail!("the control message {kind} is not expected"),
            (None, Some(sender)) if header.is_request => {
                ensure!(
                    self.role == Role::Server && is_in(sender, WORKERS),
                    "only servers take requests, from workers"
                );
                let _ = self.events.send(Event::Request(sender, message));
            }
            (None, Some(sender)) => Self::take_reply(state, sender, message),
        }
        self.changed.notify_all();
        Ok(())
    }

    fn take_reply(mut state: MutexGuard<State>, sender: i32, reply: Incoming) {
        let (ticket, from) = (reply.header.ticket, state.members[&sender].clone());
        let Some(pending) = state.pending.get_mut(&ticket) else { return };
        let refusal = String::from_utf8_lossy(&reply.header.body).into_owned();
        if let Some(place) = pending.replies.iter_mut().find(|place| place.0 == sender) {
            place.1 = Some(reply);
        }
        if refusal.is_empty() && pending.replies.iter().any(|place| place.1.is_none()) {
            return;
        }
        let Some(Pending { replies, callback }) = state.pending.remove(&ticket) else { return };
        drop(state);
        let replies = replies.into_iter().filter_map(|place| place.1).collect();
        callback(if refusal.is_empty() { Ok(replies) } else { Err(error!("{} refused: {refusal}", Named(&from))) });
    }

    /// At the scheduler, gives out ids once all nodes have asked for one.
    fn admit(self: &Arc<Self>, state: &mut State, members: &[Member]) -> Result<()> {
        let [member] = members else { bail!("{} nodes ask to join in one message", members.len()) };
        let alike = |state: &State, role: i32| state.joining.iter().filter(|other| other.role == role).count();
        let room = [self.servers, self.workers].get(member.role as usize).copied().unwrap_or(0);
        ensure!(alike(state, member.role) < room, "the cluster has no room for {}:{}", member.host, member.port);
        let is_new = state.joining.iter().all(|other| (&other.host, other.port) != (&member.host, member.port));
        ensure!(is_new, "{}:{} has joined before", member.host, member.port);
        state.joining.push(member.clone());
        if state.joining.len() < self.workers + self.servers {
            return Ok(());
        }
        state.joining.sort_by(|a, b| (&a.host, a.port).cmp(&(&b.host, b.port)));
        for role in [Role::Server, Role::Worker] {
            for (rank, member) in state.joining.iter().filter(|member| member.role == role as i32).enumerate() {
                state.members.insert(address::id(role, rank), Member { id: address::id(role, rank), ..member.clone() });
            }
        }
        state.id = Some(SCHEDULER);
        // MXNet's nodes connect to each in turn, and need their own id first.
        let list: Vec<_> = state.members.values().rev().cloned().collect();
        for id in state.ids(SERVERS + WORKERS) {
            self.send_locked(state, id, Header::control(Control::JOIN, list.clone()));
        }
        Ok(())
    }

    fn meet(self: &Arc<Self>, state: &mut State, members: &[Member]) -> Result<()> {
        ensure!(state.id.is_none(), "a node cannot replace a lost one");
        let own = members.iter().find(|member| (&member.host, member.port) == (&self.own.host, self.own.port));
        let counts = [(Role::Server, self.servers), (Role::Worker, self.workers)];
        let ids = counts.into_iter().flat_map(|(role, count)| (0..count).map(move |rank| address::id(role, rank)));
        let listed: BTreeMap<_, _> = members.iter().map(|member| (member.id, member)).collect();
        let expected: Option<Vec<_>> = ids.map(|id| Some((id, (*listed.get(&id)?).clone()))).collect();
        let (Some(own), Some(expected), true) = (own, expected, members.len() == self.workers + self.servers + 1)
        else {
            bail!("the scheduler's list of {} nodes does not fit DMLC_NUM_WORKER and DMLC_NUM_SERVER", members.len());
        };
        state.members.extend(expected);
        state.id = Some(own.id);
        for id in state.ids(SCHEDULER + if self.role == Role::Worker { SERVERS } else { WORKERS }) {
            self.link(state, id);
        }
        Ok(())
    }
}
