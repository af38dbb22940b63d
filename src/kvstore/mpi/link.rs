//! Collectives that end in an error, rather than never, when a rank is lost.
//!
//! Each rank signals to rank 0 every so often, and rank 0 answers all with the rank that has fallen silent, if any.

use std::time::{Duration, Instant};

use mxide_tensor::{Number, Result, bail};

use super::launcher::Launcher;
use super::library::{Fold, Mpi};
use crate::settings;

pub const PULSE: Duration = Duration::from_millis(250);
const SILENCE: Duration = Duration::from_secs(60);

pub struct Link {
    pub mpi: Mpi,
    timeout: Duration,
    last_pulse: Instant,
    /// When each rank was last heard of. Only rank 0 hears the others.
    heard: Vec<Instant>,
    /// A signal that is never received would be left over when MPI ends.
    pub is_quiet: bool,
}

impl Link {
    pub fn start(launcher: &Launcher) -> Result<Self> {
        let timeout = settings::peer_timeout(SILENCE)?;
        let mpi = Mpi::start(launcher)?;
        launcher.check(mpi.rank, mpi.size)?;
        Ok(Self { heard: vec![Instant::now(); mpi.size], last_pulse: Instant::now(), timeout, mpi, is_quiet: false })
    }

    pub fn pulse(&mut self) -> Result<()> {
        if self.last_pulse.elapsed() < PULSE {
            return Ok(());
        }
        self.last_pulse = Instant::now();
        let (is_first, mut lost) = (self.mpi.rank == 0, None);
        while let Some(signal) = self.mpi.next_signal()? {
            self.heard[signal.filter(|_| is_first).unwrap_or(0)] = Instant::now();
            lost = lost.or(signal.filter(|_| !is_first));
        }
        let watched = if is_first { 1..self.mpi.size } else { 0..1 };
        let lost = lost.or(watched.clone().find(|&rank| self.heard[rank].elapsed() > self.timeout));
        for rank in watched.filter(|&rank| Some(rank) != lost && !self.is_quiet) {
            self.mpi.signal(rank, if is_first { lost } else { Some(self.mpi.rank) })?;
        }
        match lost {
            Some(rank) => bail!("worker {rank} is lost: it has been silent for {} s", self.timeout.as_secs()),
            None => Ok(()),
        }
    }

    /// MPI moves data only while it is polled, so this sleeps only if the others may be `late`.
    pub fn all_reduce<T: Number>(&mut self, fold: Fold, values: Vec<T>, may_be_late: bool) -> Result<Vec<T>> {
        let (mut transfer, start) = (self.mpi.all_reduce(fold, values)?, Instant::now());
        loop {
            transfer = match transfer.finished(&self.mpi)? {
                Ok(values) => return Ok(values),
                Err(transfer) => transfer,
            };
            self.pulse()?;
            if may_be_late && start.elapsed() > Duration::from_micros(200) {
                std::thread::sleep((start.elapsed() / 16).min(Duration::from_millis(2)));
            } else {
                std::thread::yield_now();
            }
        }
    }
}
