//! Which other processes a store works with, and the calls that concern them all.

use std::sync::{Arc, OnceLock};

use mxide_tensor::{Result, bail, ensure, lock};

use crate::Store;
use crate::mpi::{Group, Launcher};
use crate::ps::{self, Command, Node, Worker};
use crate::settings::{self, Role};

pub enum Cluster {
    Alone,
    /// Every worker keeps all values, and updates them with the sum of all gradients.
    Mpi(&'static Group),
    Worker(Worker),
    /// A server or the scheduler, which joins when it is run.
    Host(Role, OnceLock<Arc<Node>>),
}

impl Cluster {
    pub fn of_kind(kind: &str) -> Result<Self> {
        let is_synchronous = !kind.contains("_async");
        if !kind.contains("dist") {
            return Ok(Self::Alone);
        }
        Ok(match Role::current() {
            _ if settings::text("DMLC_ROLE").is_none() => {
                let Some(launcher) = Launcher::current() else {
                    bail!("a {kind} store needs a cluster: set DMLC_ROLE, or start under mpirun")
                };
                ensure!(is_synchronous, "a {kind} store needs parameter servers, and MPI has none: set DMLC_ROLE");
                Self::Mpi(Group::get(launcher)?)
            }
            Ok(Role::Worker) => Self::Worker(Worker::join(is_synchronous)?),
            role => Self::Host(role?, OnceLock::new()),
        })
    }

    fn node(&self) -> Option<&Node> {
        match self {
            Self::Worker(worker) => Some(&worker.node),
            Self::Host(_, node) => node.get().map(|node| &**node),
            Self::Alone | Self::Mpi(_) => None,
        }
    }
}

impl Store {
    pub fn rank(&self) -> usize {
        if let Cluster::Mpi(group) = self.cluster { group.rank } else { self.cluster.node().map_or(0, Node::rank) }
    }

    pub fn worker_count(&self) -> usize {
        if let Cluster::Mpi(group) = self.cluster { group.size } else { self.cluster.node().map_or(1, |it| it.workers) }
    }

    /// `group` is a node's id, or a sum of 1 (the scheduler), 2 (servers) and 4 (workers).
    pub fn lost_count(&self, group: i32) -> usize {
        match self.cluster {
            Cluster::Mpi(mpi) if group & 4 != 0 => mpi.lost_count(),
            _ => self.cluster.node().map_or(0, |node| node.lost_count(group)),
        }
    }

    pub fn barrier(&self) -> Result<()> {
        match &self.cluster {
            Cluster::Alone => Ok(()),
            Cluster::Mpi(group) => group.barrier(),
            Cluster::Worker(worker) => worker.barrier(),
            Cluster::Host(..) => bail!("only workers meet at a barrier"),
        }
    }

    pub fn set_waits_at_exit(&self, waits: bool) {
        if let Cluster::Worker(worker) = &self.cluster {
            *lock(&worker.waits_at_exit) = waits;
        }
    }

    /// Whether this is an optimizer for servers, of which there are none, so that the worker must run it itself.
    pub fn must_run_itself(&self, command: i32) -> bool {
        matches!(self.cluster, Cluster::Mpi(_)) && command == Command::OPTIMIZER
    }

    /// Sends a command to all servers, which may be none.
    pub fn command(&self, code: i32, body: &[u8]) -> Result<()> {
        match &self.cluster {
            Cluster::Worker(worker) => worker.command(code, body),
            Cluster::Alone | Cluster::Mpi(_) => Ok(()),
            Cluster::Host(..) => bail!("only a worker can send the command {code}"),
        }
    }

    /// Has the servers make one of their profiler's calls: 0 configures, 1 starts or stops, 2 pauses and 3 dumps.
    pub fn profile_servers(&self, call: u8, argument: &str) -> Result<()> {
        if self.rank() > 0 { Ok(()) } else { self.command(Command::PROFILER, format!("{argument}{call}").as_bytes()) }
    }

    /// Is a server or the scheduler until the workers have finished. `controller` gets the front end's commands.
    pub fn run(&self, controller: &dyn Fn(i32, &[u8]) -> Result<()>) -> Result<()> {
        let (role, place) = match &self.cluster {
            Cluster::Host(role, place) => (role, place),
            // A store by itself has no one to serve.
            Cluster::Alone => return Ok(()),
            _ => bail!("only a cluster's server or scheduler can be run"),
        };
        ensure!(place.get().is_none(), "this store has been run before");
        let (node, inbox) = Node::join(*role, false)?;
        let node = place.get_or_init(|| node);
        let outcome = match role {
            Role::Server => ps::serve(node, &inbox, &|| lock(&self.updater).clone(), controller),
            _ => node.schedule(),
        };
        node.close();
        outcome
    }

    /// Leaves the cluster, as a worker must for the others to end.
    pub fn close(&self) -> Result<()> {
        if let Cluster::Worker(worker) = &self.cluster { worker.leave() } else { Ok(()) }
    }
}
