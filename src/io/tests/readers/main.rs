//! The readers, on small files whose contents can be told from their rows.

mod batches;
mod csv;
mod libsvm;
mod parts;
mod records;

use std::path::PathBuf;

use mxide_io::{Batch, DataIter, KINDS};
use mxide_runtime::Array;
use mxide_tensor::Result;
use tempfile::TempDir;

/// Files that go when it does.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and gives its path as a parameter holds it.
    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name).to_str().unwrap().into()
    }
}

fn open(kind: &str, attrs: &[(&str, &dyn ToString)]) -> Result<DataIter> {
    let attrs = attrs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    KINDS.iter().find(|known| known.name == kind).unwrap().create(attrs)
}

/// The rest of an epoch.
fn epoch(iterator: &mut DataIter) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    loop {
        let has_batch = iterator.advance()?;
        if !has_batch {
            return Ok(batches);
        }
        batches.push(iterator.current()?.clone());
    }
}

fn numbers(array: &Array) -> Vec<f64> {
    array.to_dense().unwrap().read(|tensor| Ok(tensor.cast::<f64>()?.into_owned())).unwrap()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, phrase: &str) {
    let Err(error) = outcome else { panic!("there is no error about {phrase:?}") };
    assert!(error.to_string().contains(phrase), "{error}");
}
