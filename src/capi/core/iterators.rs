//! Data iterators.

use std::sync::{LazyLock, Mutex};

use mxide_io::{Batch, DataIter, KINDS, Kind};
use mxide_tensor::{TryGrow, lock};

use crate::boundary::prelude::*;
use crate::registry::Description;

/// A kind's handle is its place in the list, from 1.
pub fn kinds() -> Forever<DataIterCreator> {
    static LIST: LazyLock<Forever<DataIterCreator>> =
        LazyLock::new(|| Forever::new((1..=KINDS.len()).map(std::ptr::without_provenance_mut)));
    *LIST
}

fn kind_index(creator: DataIterCreator) -> Result<usize> {
    let index = Some(creator.addr().wrapping_sub(1)).filter(|&index| index < KINDS.len());
    index.ok_or_else(|| error!("{creator:?} is not the handle of a kind of iterator"))
}

pub fn describe(creator: DataIterCreator) -> Result<Description> {
    static DESCRIPTIONS: LazyLock<Vec<Description>> = LazyLock::new(|| {
        KINDS.iter().map(|kind: &Kind| Description::new(kind.name, kind.summary, "", &kind.fields())).collect()
    });
    Ok(DESCRIPTIONS[kind_index(creator)?])
}

pub struct Batches {
    source: Mutex<DataIter>,
    /// The ids that were last handed out, which stay at least until the next batch.
    ids: Mutex<Vec<u64>>,
}

impl Handle for Batches {
    const KIND: &str = "DataIter";
}

impl Batches {
    pub fn new(creator: DataIterCreator, attrs: Attrs) -> Result<Self> {
        let source = KINDS[kind_index(creator)?].create(attrs)?;
        Ok(Self { source: source.into(), ids: Vec::with_capacity(1).into() })
    }

    /// Whether the epoch had another batch.
    pub fn advance(&self) -> Result<bool> {
        lock(&self.source).advance()
    }

    pub fn reset(&self) -> Result<()> {
        lock(&self.source).reset()
    }

    pub fn current(&self) -> Result<Batch> {
        lock(&self.source).current().cloned()
    }

    pub fn hand_out_ids(&self, out: ListOut<u64, u64>) -> Result<()> {
        let current = self.current()?.index;
        let mut ids = lock(&self.ids);
        // Another thread may be reading those of this batch.
        if *ids != *current {
            ids.clear();
            ids.try_extend_from_slice(&current)?;
        }
        out.set_address(ids.as_ptr(), ids.len())
    }
}
