//! One process in a cluster: its connections, requests and barriers, and what it knows of lost peers.
//!
//! Each node listens on one port, and sends on a connection of its own to each peer. A peer whose connection ends is
//! lost. The news travels as a heartbeat without members, which MXNet's own nodes ignore.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use mxide_tensor::{Error, Result, bail, ensure, error, lock};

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
        for (name, usual) in [("DMLC_PS_VAN_TYPE", "zmq"), ("DMLC_LOCAL", "0"), ("PS_RESEND", "0")] {
            ensure!(settings::text(name).is_none_or(|value| value == usual), "{name} can only be {usual}");
        }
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
            let connected = address::connect(scheduler, None, START_PATIENCE);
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
            match address::connect(&member, None, Duration::ZERO) {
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

    fn link<'a>(self: &Arc<Self>, state: &'a mut State, to: i32) -> Option<&'a Sender<Outgoing>> {
        if !state.links.contains_key(&to) && !state.is_closed {
            let (node, member, id, (sender, queue)) =
                (self.clone(), state.members.get(&to)?.clone(), state.id, channel());
            let deliver = move || -> Result<()> {
                let mut stream = BufWriter::new(address::connect(&member, id, GRACE)?);
                while let Ok(first) = queue.recv() {
                    std::iter::once(first)
                        .chain(queue.try_iter())
                        .try_for_each(|next: Outgoing| next.write(&mut stream))?;
                    stream.flush()?;
                }
                Ok(())
            };
            let thread = spawn(move || deliver().unwrap_or_else(|cause| node.lose(to, &cause))).ok()?;
            state.links.insert(to, (sender, thread));
        }
        state.links.get(&to).map(|link| &link.0)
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

    fn accept(self: &Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming().take_while(|_| !lock(&self.state).is_closed) {
            let node = self.clone();
            if stream.map_err(Error::from).and_then(|stream| spawn(move || node.listen_to(&stream))).is_err() {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn listen_to(self: &Arc<Self>, stream: &TcpStream) {
        let Ok(sender) = address::greet(stream, "ROUTER", None) else { return };
        let mut stream = BufReader::new(stream);
        let cause = loop {
            if !std::io::BufRead::fill_buf(&mut stream).is_ok_and(|bytes| !bytes.is_empty()) {
                break error!("its connection ended");
            }
            if let Err(cause) =
                Incoming::read(&mut stream, sender.is_some()).and_then(|next| self.receive(sender, next))
            {
                eprintln!("mxide: a connection to {} is closed: {cause}", self.listening);
                break cause;
            }
        };
        sender.inspect(|&sender| self.lose(sender, &cause));
    }

    /// Takes the end of a connection on which nothing comes as the loss of its peer.
    fn watch(self: &Arc<Self>, peer: i32, mut stream: TcpStream) -> Result<()> {
        let node = self.clone();
        let watch = move || {
            let _ = stream.read_exact(&mut [0]);
            node.lose(peer, &error!("its connection ended"));
        };
        spawn(watch).map(drop)
    }

    fn beat(self: &Arc<Self>, period: Duration) {
        while !lock(&self.state).is_closed {
            let id = lock(&self.state).id.unwrap_or_default();
            self.send(SCHEDULER, Header::control(Control::HEARTBEAT, vec![Member { id, ..self.own.clone() }]));
            std::thread::sleep(period);
        }
    }

    fn receive(self: &Arc<Self>, sender: Option<i32>, message: Incoming) -> Result<()> {
        let (mut state, header, is_scheduler) = (lock(&self.state), &message.header, self.role == Role::Scheduler);
        let sender = sender.filter(|sender| state.members.contains_key(sender));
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

    fn lose(self: &Arc<Self>, id: i32, cause: &Error) {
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
    fn record_loss(self: &Arc<Self>, state: &mut State, id: i32, error: Error) -> bool {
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

    /// Sends what is queued, and stops listening.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let mut links = std::mem::take(&mut state.links);
        links.retain(|id, _| !state.lost.iter().any(|lost| lost.0 == *id));
        drop(state);
        let threads: Vec<_> = links.into_values().map(|link| link.1).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
        let _wakes_the_listener = TcpStream::connect_timeout(&self.listening, GRACE);
    }
}
