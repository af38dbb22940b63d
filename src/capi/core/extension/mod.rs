//! Libraries of operators, partitioners and passes that were built with MXNet's `lib_api.h`.
//!
//! A library exports a fixed set of C functions. Its own callbacks are C++, so they only pass through here as
//! addresses, which go back to it with each call. The `SAFETY` comments call the types in [`abi`] the library's
//! contract.

mod abi;
mod columns;
mod compute;
mod library;
mod operator;
mod partitioner;
mod pass;
mod signature;
mod sparse;

use std::path::Path;

use library::Library;
use mxide_graph::Registry;
use mxide_rewrite::backend;
use mxide_tensor::Result;

/// Adds all that a library has, or nothing if any of it is faulty.
///
/// # Safety
/// The library keeps to the interface whose version it reports.
pub unsafe fn load(path: &Path, is_verbose: bool) -> Result<()> {
    let read = || {
        // SAFETY: the caller's.
        let library = unsafe { Library::open(path) }?;
        Ok((operator::read_all(library)?, [partitioner::read_all(library)?, pass::read_all(library)?].concat()))
    };
    let (operators, backends) = read().map_err(|error: mxide_tensor::Error| error.within(path.display()))?;
    if is_verbose {
        let operators: Vec<_> = operators.iter().map(|def| def.name()).collect();
        let backends: Vec<_> = backends.iter().map(|(name, _)| name).collect();
        eprintln!("{} adds the operators {operators:?} and the back ends {backends:?}", path.display());
    }
    operators.into_iter().for_each(|def| Registry::global().add(def));
    backends.into_iter().for_each(|(name, steps)| backend::register(name, steps));
    Ok(())
}
