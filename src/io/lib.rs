//! Reads training data: RecordIO files, and the iterators that turn files into batches. See `docs/data.md`.

mod batches;
mod csv;
mod images;
mod input;
mod kinds;
mod libsvm;
mod markers;
mod mnist;
mod prefetch;
pub mod recordio;
mod settings;
pub mod split;
pub mod stream;
mod text;

pub use batches::Batch;
pub use kinds::{KINDS, Kind};
pub use prefetch::DataIter;

/// Tells the user of progress. Unlike `eprintln!`, it does not panic on a closed stream.
fn report(message: std::fmt::Arguments) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// A thread that gets its stack, but then no room for its thread-locals, aborts the process.
fn new_thread() -> mxide_tensor::Result<std::thread::Builder> {
    const STACK: usize = 2 << 20;
    mxide_tensor::fallible::ensure_room(2 * STACK)?;
    Ok(std::thread::Builder::new().name("mxide-data".into()).stack_size(STACK))
}
