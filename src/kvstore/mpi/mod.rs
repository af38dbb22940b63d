//! Sums over the workers of an MPI job, on a thread of its own.
//!
//! Workers number their calls alike, but their arrays become ready in any order. So each round starts with a vote on
//! which calls are ready everywhere, which also shows if the workers made different calls.

mod launcher;
mod library;
mod link;
mod replicas;
mod sums;

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;

pub use launcher::Launcher;
use library::Fold;
use link::{Link, PULSE};
use mxide_engine::{Access, Size, push_async};
use mxide_runtime::Array;
use mxide_tensor::{Device, Error, Format, Result, ensure, error, lock};
use replicas::Replica;
use sums::Sum;

/// How many calls, from the oldest unfinished one on, a vote covers.
const WINDOW: u64 = 512;
/// The fingerprints that no call has. A vote takes the least.
const NOT_READY: i64 = -1;
const LEAVING: i64 = 0;
const FAILED: i64 = 1;

enum Work {
    Meet,
    Sum(Sum),
    Align(Replica),
}

struct Job {
    fingerprint: i64,
    work: Work,
    finish: Box<dyn FnOnce(Result<()>) + Send>,
}

enum Order {
    Run(u64, Job),
    Leave,
}

pub struct Group {
    pub rank: usize,
    pub size: usize,
    process: u32,
    calls: AtomicU64,
    orders: Sender<Order>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

static GROUP: OnceLock<Result<Group>> = OnceLock::new();
static LOSS: OnceLock<Error> = OnceLock::new();

/// A call's number. If its array fails, the engine drops it unused, and the other workers must hear of that.
struct Ticket(u64, Option<Sender<Order>>);

impl Ticket {
    fn submit(&mut self, job: Job) {
        self.1.take().map(|orders| orders.send(Order::Run(self.0, job)));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.submit(Job { fingerprint: FAILED, work: Work::Meet, finish: Box::new(drop) });
    }
}

fn fingerprint(call: impl Hash) -> i64 {
    let mut hasher = rustc_hash::FxHasher::default();
    call.hash(&mut hasher);
    FAILED + 1 + (hasher.finish() >> 2) as i64
}

impl Group {
    /// MPI can start only once in a process, so all stores share it, and it ends when the process does.
    pub fn get(launcher: &'static Launcher) -> Result<&'static Self> {
        GROUP.get_or_init(|| Self::start(launcher)).as_ref().map_err(Clone::clone)
    }

    fn start(launcher: &'static Launcher) -> Result<Self> {
        let ((orders, inbox), (started, outcome)) = (channel(), channel());
        let thread = std::thread::Builder::new().name("mxide-mpi".into()).spawn(move || {
            let link = Link::start(launcher);
            let _ = started.send(link.as_ref().map(|link| (link.mpi.rank, link.mpi.size)).map_err(Clone::clone));
            link.into_iter().for_each(|link| serve(link, &inbox));
        })?;
        let (rank, size) = outcome.recv().map_err(|_| error!("MPI did not start"))??;
        mxide_sys::hooks::at_exit(leave);
        Ok(Self { rank, size, process: std::process::id(), calls: 0.into(), orders, thread: Some(thread).into() })
    }

    pub fn lost_count(&self) -> usize {
        LOSS.get().into_iter().count()
    }

    fn ticket(&self) -> Result<Ticket> {
        ensure!(self.process == std::process::id(), "a cluster's store cannot be used in a forked process");
        Ok(Ticket(self.calls.fetch_add(1, Relaxed), Some(self.orders.clone())))
    }

    /// The sum of an array over all workers, each of which must give the same `purpose`.
    pub fn sum(&self, term: &Array, purpose: impl Hash) -> Result<Array> {
        let term = if term.format() == Format::Csr { term.to_dense()? } else { term.clone() };
        let total = Array::with_format(term.format(), term.spec().clone(), Device::CPU)?;
        let access = Access::new([term.var()], [total.var()]);
        let fingerprint = fingerprint((purpose, term.stored()));
        self.submit(access, fingerprint, Work::Sum(Sum { term, total: total.clone() }))?;
        Ok(total)
    }

    /// Makes a value that each worker has just updated with `gradient` the same on all.
    pub fn align(&self, value: &Array, gradient: &Array, purpose: impl Hash) -> Result<()> {
        let gradient = Some(gradient.clone()).filter(|gradient| gradient.format().is_sparse());
        let access = Access::new(gradient.iter().map(Array::var), [value.var()]);
        let fingerprint = fingerprint(("align", purpose, value.stored()));
        self.submit(access, fingerprint, Work::Align(Replica { value: value.clone(), gradient }))
    }

    fn submit(&self, access: Access, fingerprint: i64, work: Work) -> Result<()> {
        let mut ticket = self.ticket()?;
        push_async(access, Size::Handover, move |completion| {
            ticket.submit(Job { fingerprint, work, finish: Box::new(|outcome| completion.finish(outcome)) });
        })
    }

    pub fn barrier(&self) -> Result<()> {
        let (done, outcome) = channel();
        let finish = Box::new(move |outcome| _ = done.send(outcome));
        self.ticket()?.submit(Job { fingerprint: fingerprint("barrier"), work: Work::Meet, finish });
        outcome.recv().map_err(|_| error!("MPI has ended"))?
    }
}

extern "C" fn leave() {
    if let Some(Ok(group)) = GROUP.get().filter(|group| group.as_ref().is_ok_and(|it| it.process == std::process::id()))
    {
        let _ = mxide_engine::wait_all();
        let _ = group.orders.send(Order::Leave);
        lock(&group.thread).take().map(JoinHandle::join);
    }
}

#[derive(Default)]
struct Rounds {
    ready: BTreeMap<u64, Job>,
    /// All calls before this have ended, and so have those in `ended`.
    oldest: u64,
    ended: Vec<u64>,
    is_leaving: bool,
}

fn serve(mut link: Link, inbox: &Receiver<Order>) {
    let mut rounds = Rounds::default();
    let Err(error) = Error::catch(|| rounds.run(&mut link, inbox)) else {
        return link.mpi.was_finished().and_then(|was| if was { Ok(()) } else { link.mpi.finish() }).unwrap_or(());
    };
    // MPI is left unfinished, so that the launcher ends the job when this process ends.
    let error = LOSS.get_or_init(|| error);
    rounds.ready.into_values().for_each(|job| (job.finish)(Err(error.clone())));
    while !rounds.is_leaving
        && let Ok(Order::Run(_, job)) = inbox.recv()
    {
        (job.finish)(Err(error.clone()));
    }
}

impl Rounds {
    fn run(&mut self, link: &mut Link, inbox: &Receiver<Order>) -> Result<()> {
        let mut patience = PULSE;
        loop {
            for order in inbox.recv_timeout(patience).into_iter().chain(inbox.try_iter()) {
                match order {
                    Order::Run(call, job) => _ = self.ready.insert(call, job),
                    Order::Leave => self.is_leaving = true,
                }
            }
            if link.mpi.was_finished()? {
                ensure!(self.is_leaving, "the program has ended MPI");
                return Ok(());
            }
            link.pulse()?;
            if self.is_leaving || !self.ready.is_empty() {
                let Some(had_work) = self.round(link)? else { return Ok(()) };
                let is_idle = self.ready.is_empty() && !self.is_leaving;
                patience = if is_idle { PULSE } else { std::time::Duration::from_millis(u64::from(!had_work)) };
            }
        }
    }

    /// Returns whether a call was ready everywhere, or nothing if all workers are leaving.
    fn round(&mut self, link: &mut Link) -> Result<Option<bool>> {
        let idle = if self.is_leaving { LEAVING } else { NOT_READY };
        let own =
            (self.oldest..self.oldest + WINDOW).map(|call| self.ready.get(&call).map_or(idle, |job| job.fingerprint));
        // The least of a number and of its negative show whether all gave the same.
        let mut ballot: Vec<_> = own.flat_map(|fingerprint| [fingerprint, -fingerprint]).collect();
        ballot.extend([if self.is_leaving { link.mpi.rank as i64 } else { i64::MAX }, self.is_leaving.into()]);
        let votes = link.all_reduce(Fold::Least, ballot, true)?;
        let (&[leaver, all_leave], votes) =
            votes.split_last_chunk().map(|(a, b)| (b, a)).ok_or_else(|| error!("no votes"))?;
        if all_leave == 1 {
            link.is_quiet = true;
            link.all_reduce(Fold::Least, vec![0i64], true)?;
            while link.mpi.next_signal()?.is_some() {}
            return Ok(None);
        }
        let (mut agreed, mut had_work) = (Vec::new(), false);
        for (call, &[least, negated_most]) in (self.oldest..).zip(votes.as_chunks().0) {
            if least == NOT_READY || negated_most == LEAVING {
                continue;
            }
            had_work = true;
            self.ended.push(call);
            let refusal = match least {
                LEAVING => error!("worker {leaver} has left"),
                FAILED => error!("another worker could not compute its value"),
                _ if least == -negated_most => {
                    agreed.push(call);
                    continue;
                }
                _ => error!("the workers' calls differ in their order, keys, shapes or optimizers, at call {call}"),
            };
            self.ready.remove(&call).into_iter().for_each(|job| (job.finish)(Err(refusal.clone())));
        }
        self.work(link, &agreed)?;
        agreed.iter().filter_map(|call| self.ready.remove(call)).for_each(|job| (job.finish)(Ok(())));
        self.ended.sort_unstable_by(|a, b| b.cmp(a));
        while self.ended.pop_if(|call| *call == self.oldest).is_some() {
            self.oldest += 1;
        }
        Ok(Some(had_work))
    }

    fn work(&self, link: &mut Link, calls: &[u64]) -> Result<()> {
        let mut sums = Vec::new();
        let mut replicas = Vec::new();
        for job in calls.iter().filter_map(|call| self.ready.get(call)) {
            match &job.work {
                Work::Meet => {}
                Work::Sum(sum) => sums.push(sum),
                Work::Align(replica) => replicas.push(replica),
            }
        }
        replicas::align(link, &replicas)?;
        sums::all(link, &sums)
    }
}
