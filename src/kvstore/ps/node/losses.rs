//! A peer whose connection ends is lost. The news travels as a heartbeat without members, which MXNet's nodes ignore.

use std::sync::Arc;

use mxide_tensor::{Error, error, lock};

use super::{Event, GRACE, Node, State, spawn};
use crate::ps::address::{Named, SERVERS, WORKERS, is_in};
use crate::ps::message::{Control, Header};

impl Node {
    pub(super) fn lose(self: &Arc<Self>, id: i32, cause: &Error) {
        let mut state = lock(&self.state);
        let Some(error) = state.members.get(&id).map(|member| error!("{} is lost: {cause}", Named(member))) else {
            return;
        };
        if self.record_loss(&mut state, id, error.clone()) && is_in(id, WORKERS) {
            let node = self.clone();
            let _ = spawn(move || {
                std::thread::sleep(GRACE / 4);
                node.announce_loss(id, &error);
            });
        }
    }

    /// Tells the workers.
    pub fn announce_loss(self: &Arc<Self>, id: i32, error: &Error) {
        let mut state = lock(&self.state);
        let news =
            Header { code: id, body: error.to_string().into(), ..Header::control(Control::HEARTBEAT, Vec::new()) };
        for worker in state.ids(WORKERS) {
            if !state.lost.iter().any(|lost| lost.0 == worker) {
                self.send_locked(&mut state, worker, news.clone());
            }
        }
    }

    /// Tells the servers that this worker will push no more.
    pub fn announce_leaving(self: &Arc<Self>) {
        let servers = lock(&self.state).ids(SERVERS);
        servers.into_iter().for_each(|id| self.send(id, Header::control(Control::HEARTBEAT, Vec::new())));
    }

    /// Returns whether it is news.
    pub(super) fn record_loss(self: &Arc<Self>, state: &mut State, id: i32, error: Error) -> bool {
        if state.is_closed || !state.members.contains_key(&id) || state.lost.iter().any(|lost| lost.0 == id) {
            return false;
        }
        let (node, place) = (self.clone(), state.lost.len());
        state.lost.push((id, error.clone(), false));
        let _ = self.events.send(Event::Gone(id, error));
        let _ = spawn(move || {
            std::thread::sleep(GRACE);
            let mut state = lock(&node.state);
            state.lost[place].2 = true;
            node.changed.notify_all();
            if let Err(error) = state.check(node.needed) {
                let pending = std::mem::take(&mut state.pending);
                drop(state);
                pending.into_values().for_each(|pending| (pending.callback)(Err(error.clone())));
            }
        });
        true
    }
}
