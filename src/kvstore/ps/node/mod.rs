//! One process in a cluster, with its requests and barriers.
//!
//! Each node listens on one port, and sends on a connection of its own to each peer.

mod links;
mod losses;
mod members;
mod receive;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use mxide_tensor::{Error, Result, ensure, lock};

use super::address::{self, EVERYONE, Named, SCHEDULER, SERVERS, WORKERS, is_in};
use super::message::{Control, Header, Incoming, Member, Outgoing};
use crate::settings::{self, Role};

/// How long a node waits for the scheduler to listen.
const START_PATIENCE: Duration = Duration::from_secs(600);
/// A peer may leave just after its last message, so what waits for it gets this long to finish.
const GRACE: Duration = Duration::from_secs(2);
const MOST_NODES: usize = 1 << 16;

/// What a server's loop receives.
pub enum Event {
    Request(i32, Incoming),
    /// A node will send no more, and why.
    Gone(i32, Error),
}

type Callback = Box<dyn FnOnce(Result<Vec<Incoming>>) + Send>;

struct Pending {
    replies: Vec<(i32, Option<Incoming>)>,
    callback: Callback,
}

#[derive(Default)]
struct State {
    id: Option<i32>,
    members: BTreeMap<i32, Member>,
    /// At the scheduler, the nodes that have no id yet.
    joining: Vec<Member>,
    /// The members that have made their one connection to this node.
    connected: BTreeSet<i32>,
    links: BTreeMap<i32, (Sender<Outgoing>, JoinHandle<()>)>,
    pending: BTreeMap<i32, Pending>,
    next_ticket: i32,
    /// At the scheduler, how many of each group wait in its barrier.
    arrivals: [usize; 8],
    barriers_passed: u64,
    /// In the order of their loss, each with whether its grace is over.
    lost: Vec<(i32, Error, bool)>,
    is_closed: bool,
}

impl State {
    fn ids(&self, group: i32) -> Vec<i32> {
        self.members.keys().copied().filter(|&id| is_in(id, group)).collect()
    }

    /// Fails, naming the first loss of all, if a node of the group is lost.
    fn check(&self, group: i32) -> Result<()> {
        let is_broken = self.lost.iter().any(|(id, _, is_final)| *is_final && is_in(*id, group));
        if is_broken { Err(self.lost[0].1.clone()) } else { Ok(()) }
    }
}

pub struct Node {
    pub workers: usize,
    pub servers: usize,
    role: Role,
    own: Member,
    listening: SocketAddr,
    /// The nodes without which no reply comes.
    needed: i32,
    state: Mutex<State>,
    changed: Condvar,
    events: Sender<Event>,
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    Ok(std::thread::Builder::new().name("mxide-cluster".into()).spawn(work)?)
}

impl Node {
    /// Returns when all nodes have started.
    pub fn join(role: Role, is_synchronous: bool) -> Result<(Arc<Self>, Receiver<Event>)> {
        // p3 only reorders what is sent, so it is served as zmq is.
        let transport = settings::text("DMLC_PS_VAN_TYPE").unwrap_or("zmq".into());
        ensure!(matches!(&*transport, "zmq" | "p3"), "DMLC_PS_VAN_TYPE must be zmq or p3, not {transport:?}");
        let (workers, servers) = (settings::required("DMLC_NUM_WORKER")?, settings::required("DMLC_NUM_SERVER")?);
        let are_possible = [workers, servers].iter().all(|count| (1..MOST_NODES).contains(count));
        ensure!(are_possible, "a cluster cannot have {workers} workers and {servers} servers");
        let scheduler = address::scheduler()?;
        let (listener, own) = address::listen(role, &scheduler)?;
        let (events, inbox) = channel();
        let node = Arc::new(Self {
            workers,
            servers,
            role,
            own,
            listening: listener.local_addr()?,
            needed: if is_synchronous { SERVERS + WORKERS } else { SERVERS },
            state: State { members: [(SCHEDULER, scheduler.clone())].into(), ..State::default() }.into(),
            changed: Condvar::new(),
            events,
        });
        node.start(listener, &scheduler).inspect_err(|_| node.close())?;
        Ok((node, inbox))
    }

    fn start(self: &Arc<Self>, listener: TcpListener, scheduler: &Member) -> Result<()> {
        let node = self.clone();
        spawn(move || node.accept(&listener))?;
        let mut _first_link = None;
        if self.role != Role::Scheduler {
            let connected = address::connect(self.listening.ip(), scheduler, None, START_PATIENCE);
            let stream = _first_link.insert(connected.map_err(|error| error.within(Named(scheduler)))?);
            Outgoing::from(Header::control(Control::JOIN, vec![self.own.clone()])).write(stream)?;
            self.watch(SCHEDULER, stream.try_clone()?)?;
        }
        self.wait(lock(&self.state), EVERYONE, |state| state.id.is_some())?;
        self.barrier(EVERYONE)?;
        if self.role == Role::Worker && self.workers > 1 {
            // MXNet's own servers would not say that a worker is lost, so each worker watches the next.
            let next = address::id(Role::Worker, (self.rank() + 1) % self.workers);
            let member = lock(&self.state).members[&next].clone();
            match address::connect(self.listening.ip(), &member, None, Duration::ZERO) {
                Ok(stream) => self.watch(next, stream)?,
                Err(cause) => self.lose(next, &cause),
            }
        }
        let period = settings::optional("PS_HEARTBEAT_INTERVAL")?.filter(|&seconds| seconds > 0);
        if let Some(period) = period.filter(|_| self.role != Role::Scheduler).map(Duration::from_secs) {
            let node = self.clone();
            spawn(move || node.beat(period))?;
        }
        Ok(())
    }

    pub fn rank(&self) -> usize {
        lock(&self.state).id.map_or(0, address::rank)
    }

    pub fn lost_count(&self, group: i32) -> usize {
        lock(&self.state).lost.iter().filter(|lost| is_in(lost.0, group)).count()
    }

    fn wait(&self, mut state: MutexGuard<State>, needed: i32, is_over: impl Fn(&State) -> bool) -> Result<()> {
        while !is_over(&state) {
            state.check(needed)?;
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    /// Waits for all nodes of the group to call it.
    pub fn barrier(self: &Arc<Self>, group: i32) -> Result<()> {
        self.barrier_needing(group, group | SCHEDULER)
    }

    fn barrier_needing(self: &Arc<Self>, group: i32, needed: i32) -> Result<()> {
        let mut state = lock(&self.state);
        if state.ids(group).len() < 2 {
            return Ok(());
        }
        let (passed, control) = (state.barriers_passed, Control { kind: Control::BARRIER, group, members: Vec::new() });
        self.send_locked(
            &mut state,
            SCHEDULER,
            Header { control: Some(control), is_request: true, ..Header::default() },
        );
        self.wait(state, needed, |state| state.barriers_passed > passed)
    }

    /// The scheduler's whole job. After a loss it stays for as long as there is a worker to serve.
    pub fn schedule(self: &Arc<Self>) -> Result<()> {
        let passed = lock(&self.state).barriers_passed;
        let _ = self.barrier_needing(EVERYONE, EVERYONE);
        let is_deserted = |state: &State| state.ids(WORKERS).into_iter().all(|id| state.check(id).is_err());
        self.wait(lock(&self.state), 0, |state| state.barriers_passed > passed || is_deserted(state))?;
        let state = lock(&self.state);
        if state.barriers_passed > passed { Ok(()) } else { state.check(EVERYONE) }
    }

    pub fn send(self: &Arc<Self>, to: i32, message: impl Into<Outgoing>) {
        self.send_locked(&mut lock(&self.state), to, message);
    }

    fn send_locked(self: &Arc<Self>, state: &mut State, to: i32, message: impl Into<Outgoing>) {
        // A link that has ended has reported its peer as lost.
        self.link(state, to).map(|link| link.send(message.into()).is_ok());
    }

    /// Sends a message to each of some servers, by rank. The callback gets their replies in that order.
    pub fn request(
        self: &Arc<Self>,
        messages: Vec<(usize, Outgoing)>,
        callback: impl FnOnce(Result<Vec<Incoming>>) + Send + 'static,
    ) {
        let mut state = lock(&self.state);
        if let Err(error) = state.check(self.needed) {
            drop(state);
            return callback(Err(error));
        }
        let (ticket, mut replies) = (state.next_ticket, Vec::new());
        state.next_ticket = (ticket + 1) % i32::MAX;
        for (rank, mut message) in messages {
            (message.header.ticket, message.header.is_request) = (ticket, true);
            replies.push((address::id(Role::Server, rank), None));
            self.send_locked(&mut state, address::id(Role::Server, rank), message);
        }
        state.pending.insert(ticket, Pending { replies, callback: Box::new(callback) });
    }

    fn beat(self: &Arc<Self>, period: Duration) {
        while !lock(&self.state).is_closed {
            let id = lock(&self.state).id.unwrap_or_default();
            self.send(SCHEDULER, Header::control(Control::HEARTBEAT, vec![Member { id, ..self.own.clone() }]));
            std::thread::sleep(period);
        }
    }

    /// Sends what is queued, and stops listening.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        self.changed.notify_all();
        let mut links = std::mem::take(&mut state.links);
        links.retain(|id, _| !state.lost.iter().any(|lost| lost.0 == *id));
        drop(state);
        let threads: Vec<_> = links.into_values().map(|link| link.1).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
        let _wakes_the_listener = TcpStream::connect_timeout(&self.listening, GRACE);
    }
}
