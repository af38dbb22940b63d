//! Open MPI or MPICH, loaded at run time. Their handles are pointers and `int`s; both travel as a machine word.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use mxide_sys::library::{self, Library};
use mxide_tensor::{DType, Number, Result, bail, ensure, error};

use super::launcher::Launcher;
use crate::settings;

const THREAD_MULTIPLE: c_int = 3;
const PULSE_TAG: usize = 1;

/// `MPI_Status` is smaller in both.
type Status = [usize; 8];

#[derive(Clone, Copy)]
pub enum Fold {
    Sum,
    Least,
}

/// Only the thread that started MPI uses it.
pub struct Mpi {
    library: &'static Library,
    is_open_mpi: bool,
    /// Whether the program had not started MPI itself.
    is_ours: bool,
    communicator: usize,
    pub rank: usize,
    pub size: usize,
    /// MPI writes here while the receive is pending.
    inbox: &'static mut c_int,
    receive: Option<usize>,
    /// A constant to send for each number from -1 to the last rank.
    numbers: &'static [c_int],
}

/// A collective in progress. It owns the memory that MPI uses, and leaks it if it is abandoned.
pub struct Transfer<T> {
    request: usize,
    memory: std::mem::ManuallyDrop<Vec<T>>,
}

impl<T> Transfer<T> {
    /// The memory, once the collective has ended.
    pub fn finished(mut self, mpi: &Mpi) -> Result<Result<Vec<T>, Self>> {
        Ok(if mpi.has_ended(&mut self.request)? { Ok(std::mem::take(&mut self.memory)) } else { Err(self) })
    }
}

/// Calls a function by name. The arguments must be what the standard says.
macro_rules! call {
    ($mpi:expr, $name:literal $(, $argument:expr)*) => {{
        // SAFETY: integers and pointers are passed alike, and each caller gives those that the function takes.
        let code = unsafe {
            type Function = unsafe extern "C" fn($(call!(@word $argument)),*) -> c_int;
            let function = $mpi.library.get::<Function>($name.as_bytes());
            function.map_err(|cause| error!("{cause}"))?($($argument as usize),*)
        };
        ensure!(code == 0, "{} failed with code {code}", $name);
    }};
    (@word $argument:expr) => { usize };
}

/// Two MPI libraries cannot share a process, so one that the program has loaded comes before the launcher's.
fn load(launcher: &Launcher) -> Result<Library> {
    ensure!(mxide_sys::process::HAS_MPI, "MPI is supported only on Linux; set DMLC_ROLE to use parameter servers");
    let paths = match settings::text("MXIDE_MPI_LIBRARY") {
        Some(path) => vec![PathBuf::from(path)],
        None => {
            if let Some(present) = launcher.library_names().into_iter().find_map(library::loaded) {
                return Ok(present);
            }
            launcher.libraries()
        }
    };
    let mut causes = Vec::new();
    for path in &paths {
        // SAFETY: these libraries are made to be loaded. Open MPI's plug-ins need to see its symbols.
        match unsafe { library::open_for_all(path) } {
            Ok(library) => return Ok(library),
            Err(error) => causes.push(error.to_string()),
        }
    }
    bail!("none of {paths:?} can be loaded; set MXIDE_MPI_LIBRARY: {}", causes.join("; "))
}

impl Mpi {
    pub fn start(launcher: &Launcher) -> Result<Self> {
        let library = load(launcher)?;
        let mut mpi = Self {
            library: Box::leak(library.into()),
            is_open_mpi: false,
            is_ours: false,
            communicator: 0,
            rank: 0,
            size: 0,
            inbox: Box::leak(0.into()),
            receive: None,
            numbers: &[],
        };
        mpi.is_open_mpi = mpi.address("ompi_mpi_comm_world").is_some();
        let [mut was_started, mut level, mut rank, mut size]: [c_int; 4] = [0; 4];
        call!(mpi, "MPI_Initialized", &raw mut was_started);
        mpi.is_ours = was_started == 0;
        if mpi.is_ours {
            // One thread is enough here, but the program may use MPI later, as by importing mpi4py.
            call!(mpi, "MPI_Init_thread", null_mut::<c_void>(), null_mut::<c_void>(), THREAD_MULTIPLE, &raw mut level);
        } else {
            call!(mpi, "MPI_Query_thread", &raw mut level);
            ensure!(level == THREAD_MULTIPLE, "the program started MPI without MPI_THREAD_MULTIPLE");
        }
        call!(mpi, "MPI_Comm_dup", mpi.constant("ompi_mpi_comm_world", 0x4400_0000), &raw mut mpi.communicator);
        call!(mpi, "MPI_Comm_set_errhandler", mpi.communicator, mpi.constant("ompi_mpi_errors_return", 0x5400_0001));
        call!(mpi, "MPI_Comm_rank", mpi.communicator, &raw mut rank);
        call!(mpi, "MPI_Comm_size", mpi.communicator, &raw mut size);
        Ok(Self { rank: rank as usize, size: size as usize, numbers: (-1..size).collect::<Vec<_>>().leak(), ..mpi })
    }

    fn address(&self, name: &str) -> Option<usize> {
        // SAFETY: only the symbol's address is taken.
        unsafe { self.library.get::<*mut c_void>(name.as_bytes()) }.ok().map(|symbol| *symbol as usize)
    }

    fn constant(&self, in_open_mpi: &str, in_mpich: usize) -> usize {
        self.address(in_open_mpi).unwrap_or(in_mpich)
    }

    fn has_ended(&self, request: &mut usize) -> Result<bool> {
        let (mut flag, mut status): (c_int, Status) = Default::default();
        call!(self, "MPI_Test", &raw mut *request, &raw mut flag, &raw mut status);
        Ok(flag != 0)
    }

    /// Starts to fold each element over all ranks, in place.
    pub fn all_reduce<T: Number>(&self, fold: Fold, values: Vec<T>) -> Result<Transfer<T>> {
        let count =
            c_int::try_from(values.len()).map_err(|_| error!("{} values are too many for MPI", values.len()))?;
        let kind = match T::DTYPE {
            DType::F32 => self.constant("ompi_mpi_float", 0x4c00_040a),
            DType::F64 => self.constant("ompi_mpi_double", 0x4c00_080b),
            _ => self.constant("ompi_mpi_long_long_int", 0x4c00_0809),
        };
        let fold = match fold {
            Fold::Sum => self.constant("ompi_mpi_op_sum", 0x5800_0003),
            Fold::Least => self.constant("ompi_mpi_op_min", 0x5800_0002),
        };
        let (mut transfer, in_place) = (
            Transfer { request: 0, memory: std::mem::ManuallyDrop::new(values) },
            if self.is_open_mpi { 1 } else { usize::MAX },
        );
        let values = transfer.memory.as_mut_ptr();
        call!(
            self,
            "MPI_Iallreduce",
            in_place,
            values,
            count,
            kind,
            fold,
            self.communicator,
            &raw mut transfer.request
        );
        Ok(transfer)
    }

    /// Sends a rank, or `None`, without waiting.
    pub fn signal(&self, to: usize, rank: Option<usize>) -> Result<()> {
        let (number, mut request) = (&self.numbers[rank.map_or(0, |rank| rank + 1)], 0usize);
        let kind = self.constant("ompi_mpi_int", 0x4c00_0405);
        call!(self, "MPI_Isend", &raw const *number, 1, kind, to, PULSE_TAG, self.communicator, &raw mut request);
        call!(self, "MPI_Request_free", &raw mut request);
        Ok(())
    }

    /// What the next [`signal`](Self::signal) from any rank says, if one has come.
    pub fn next_signal(&mut self) -> Result<Option<Option<usize>>> {
        let mut request = self.receive.unwrap_or(0);
        if self.receive.is_none() {
            let (anyone, kind) =
                (if self.is_open_mpi { -1isize } else { -2 }, self.constant("ompi_mpi_int", 0x4c00_0405));
            call!(
                self,
                "MPI_Irecv",
                &raw mut *self.inbox,
                1,
                kind,
                anyone,
                PULSE_TAG,
                self.communicator,
                &raw mut request
            );
        }
        let has_ended = self.has_ended(&mut request)?;
        self.receive = (!has_ended).then_some(request);
        Ok(has_ended.then(|| usize::try_from(*self.inbox).ok().filter(|&rank| rank < self.size)))
    }

    pub fn finish(self) -> Result<()> {
        if let Some(mut request) = self.receive {
            call!(self, "MPI_Cancel", &raw mut request);
            while !self.has_ended(&mut request)? {}
        }
        if self.is_ours {
            // Over TCP, MPICH 4.0 hangs here if one rank starts to end while another still polls.
            if !self.is_open_mpi && self.size > 1 {
                std::thread::sleep(super::link::PULSE);
            }
            call!(self, "MPI_Finalize");
        }
        Ok(())
    }

    /// Whether the program has ended MPI itself, after which nothing may be called.
    pub fn was_finished(&self) -> Result<bool> {
        let mut flag: c_int = 0;
        call!(self, "MPI_Finalized", &raw mut flag);
        Ok(flag != 0)
    }
}
