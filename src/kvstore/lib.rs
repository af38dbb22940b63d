//! The store that sums the gradients of several devices, and hands the updated weights back to them.

mod compression;

use std::fmt;
use std::sync::{Arc, Mutex};

use compression::Compression;
use mxide_graph::Attrs;
use mxide_runtime::{NDArray, invoke_by_name};
use mxide_tensor::{Format, Result, bail, ensure, error, lock};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Number(i32),
    Name(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

/// Takes a key, its place among the keys in the order of their initialisation, the pushed sum, and the stored value.
pub type Updater = Arc<dyn Fn(&Key, usize, NDArray, NDArray) -> Result<()> + Send + Sync>;

pub type Pair = (Key, Arc<NDArray>);

/// A store within one process. Its kinds differ only in where a GPU would add, so on the CPU they are one.
pub struct Store {
    kind: String,
    values: Mutex<FxHashMap<Key, (usize, NDArray)>>,
    updater: Mutex<Option<Updater>>,
    compression: Mutex<Option<Compression>>,
}

impl Store {
    pub fn new(kind: &str) -> Result<Self> {
        let kind = kind.to_ascii_lowercase();
        if kind.contains("dist") || kind.contains("nccl") {
            bail!(NotImplemented: "the KVStore type {kind:?} is not implemented; there are local and device");
        }
        Ok(Self { kind, values: Mutex::default(), updater: Mutex::default(), compression: Mutex::default() })
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Without an updater, a push replaces the stored value.
    pub fn set_updater(&self, updater: Option<Updater>) {
        *lock(&self.updater) = updater;
    }

    pub fn set_compression(&self, params: &Attrs) -> Result<()> {
        *lock(&self.compression) =
            Some(Compression::new(params).map_err(|error| error.within("gradient compression"))?);
        Ok(())
    }

    pub fn init(&self, pairs: &[Pair]) -> Result<()> {
        let mut values = lock(&self.values);
        for (key, value) in pairs {
            ensure!(!values.contains_key(key), "the key {key} is initialised twice");
            let is_alike =
                values.keys().next().is_none_or(|other| std::mem::discriminant(other) == std::mem::discriminant(key));
            ensure!(is_alike, "the key {key} would mix numbers and names in one store");
            let entry = (values.len(), invoke_by_name("_copy", &[], &[value], &[])?.remove(0));
            values.insert(key.clone(), entry);
        }
        Ok(())
    }

    fn stored(&self, key: &Key) -> Result<(usize, NDArray)> {
        lock(&self.values).get(key).cloned().ok_or_else(|| error!("the key {key} has not been initialised"))
    }

    /// Sums the values of each key, and updates the stored value with the sum.
    pub fn push(&self, pairs: &[Pair]) -> Result<()> {
        let mut sorted: Vec<_> = pairs.iter().collect();
        sorted.sort_by_key(|pair| &pair.0);
        for group in sorted.chunk_by(|a, b| a.0 == b.0) {
            let key = &group[0].0;
            let (place, stored) = self.stored(key)?;
            let mut terms: Vec<_> = group.iter().map(|pair| pair.1.detach()).collect();
            if let Some(compression) = &mut *lock(&self.compression) {
                terms = compression.apply(key, &terms)?;
            }
            let add =
                |sum: NDArray, term: &NDArray| Ok(invoke_by_name("elemwise_add", &[], &[&sum, term], &[])?.remove(0));
            let sum: Result<NDArray> = terms[1..].iter().try_fold(terms[0].clone(), add);
            let updater = lock(&self.updater).clone();
            let update = |sum| match updater {
                Some(update) => update(key, place, sum, stored),
                None => invoke_by_name("_copyto", &[], &[&sum], &[&stored]).map(drop),
            };
            sum.and_then(update).map_err(|error| error.within(format_args!("key {key}")))?;
        }
        Ok(())
    }

    /// Copies each key's stored value to its array, unless that is sparse and is to be ignored.
    pub fn pull(&self, pairs: &[Pair], ignore_sparse: bool) -> Result<()> {
        pairs.iter().filter(|(_, target)| !(ignore_sparse && target.format().is_sparse())).try_for_each(
            |(key, target)| {
                let copied = invoke_by_name("_copyto", &[], &[&self.stored(key)?.1], &[target]);
                copied.map(drop).map_err(|error| error.within(format_args!("key {key}")))
            },
        )
    }

    /// Copies some rows of each key's stored value to its row-sparse array, which keeps no others.
    pub fn pull_rows(&self, pairs: &[Pair], rows: &[Arc<NDArray>]) -> Result<()> {
        pairs.iter().zip(rows).try_for_each(|((key, target), rows)| {
            let (stored, format) = (self.stored(key)?.1, target.format());
            let formats = (stored.format(), format);
            ensure!(
                formats == (Format::RowSparse, Format::RowSparse),
                "key {key}: rows are pulled from one row_sparse array to another, not from {} to {format}",
                formats.0
            );
            let copied = invoke_by_name("_sparse_retain", &[], &[&stored, rows], &[target]);
            copied.map(drop).map_err(|error| error.within(format_args!("key {key}")))
        })
    }
}
