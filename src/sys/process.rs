//! This process: its processors, and what started it.

use std::path::PathBuf;

/// The processors that affinity masks and cgroup quotas leave to this process.
pub fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Whether MPI can be used. Its libraries are found by their names on Linux, and called by the ABIs that they have there.
pub const HAS_MPI: bool = cfg!(target_os = "linux");

/// The programs of this process's parent, of its parent, and so on. Only Linux tells them.
pub fn ancestors() -> impl Iterator<Item = PathBuf> {
    let parent_of = |process: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let processes = std::iter::successors(parent_of(&std::process::id()), parent_of);
    processes.filter_map(|process| std::fs::read_link(format!("/proc/{process}/exe")).ok())
}
