//! What started this process, and so which MPI library it needs and which job it must find itself in.

use std::path::{Path, PathBuf};

use mxide_tensor::{Result, ensure};

use crate::settings;

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.so.20"];
/// Intel MPI, MVAPICH and Cray's MPI have MPICH's interface too.
const MPICH: &[&str] = &["libmpich.so.12", "libmpi.so.12"];
/// The programs that start a job's processes on a machine.
const STARTERS: [&str; 7] = ["mpirun", "mpiexec", "orterun", "orted", "prte", "hydra_pmi_proxy", "pmi_proxy"];
/// Where an installation keeps its libraries.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "lib/release"];

/// The variables that have a process's rank and its job's size, and the libraries that may serve it.
pub struct Launcher {
    rank: &'static str,
    size: &'static str,
    families: &'static [&'static [&'static str]],
}

/// `mpirun` inside a Slurm job passes Slurm's variables on, so those count last.
const LAUNCHERS: [Launcher; 4] = [
    Launcher { rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", families: &[OPEN_MPI] },
    Launcher { rank: "PMI_RANK", size: "PMI_SIZE", families: &[MPICH, OPEN_MPI] },
    Launcher { rank: "PMIX_RANK", size: "SLURM_STEP_NUM_TASKS", families: &[OPEN_MPI, MPICH] },
    Launcher { rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", families: &[OPEN_MPI, MPICH] },
];

impl Launcher {
    pub fn current() -> Option<&'static Self> {
        LAUNCHERS.iter().find(|launcher| settings::text(launcher.rank).is_some())
    }

    pub fn library_names(&self) -> Vec<&'static str> {
        self.families.concat()
    }

    /// The libraries to try, in order: those installed with the launcher, and then those that the system finds.
    pub fn libraries(&self) -> Vec<PathBuf> {
        let names = self.library_names();
        let prefix = starter().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
        let folders = prefix.iter().flat_map(|prefix| LIBRARY_FOLDERS.map(|folder| prefix.join(folder)));
        let installed = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        installed.filter(|path| path.exists()).chain(names.iter().map(PathBuf::from)).collect()
    }

    /// A library that does not understand the launcher makes each process a job of its own, which would train alone.
    pub fn check(&self, rank: usize, size: usize) -> Result<()> {
        for (name, seen) in [(self.size, size), (self.rank, rank)] {
            let launched = settings::optional(name)?.unwrap_or(seen);
            ensure!(
                launched == seen,
                "{name} is {launched}, but the MPI library makes this process rank {rank} of {size}; \
                 set MXIDE_MPI_LIBRARY to the launcher's own, or give srun an --mpi option that the library speaks"
            );
        }
        Ok(())
    }
}

/// The launcher's program, among this process's ancestors. A shell may lie between.
fn starter() -> Option<PathBuf> {
    let is_starter = |program: &Path| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        STARTERS.iter().any(|starter| name.starts_with(starter))
    };
    mxide_sys::process::ancestors().find(|program| is_starter(program))
}
