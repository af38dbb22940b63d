//! What arrays held at one moment. An array is copied only when it is about to change, so weights usually cost nothing.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use mxide_engine::{Access, Size, run_now};
use mxide_tensor::{Buffer, OwnedTensor, Result, lock};

use crate::Array;
use crate::storage::Storage;

/// Some bytes of a storage. All who ask for them between two writes share one copy.
struct Region {
    bytes: Range<usize>,
    /// Set when the storage changes.
    copy: OnceLock<Result<Buffer>>,
}

type Regions = Mutex<Vec<Weak<Region>>>;

/// The regions of one storage that must be copied before it changes.
#[derive(Default)]
pub struct Snapshots(OnceLock<Box<Regions>>);

impl Snapshots {
    pub fn are_possible(&self) -> bool {
        self.0.get().is_some()
    }

    fn region(&self, bytes: Range<usize>) -> Arc<Region> {
        let mut regions = lock(self.0.get_or_init(Box::default));
        regions.retain(|region| region.strong_count() > 0);
        if let Some(region) = regions.iter().filter_map(Weak::upgrade).find(|region| region.bytes == bytes) {
            return region;
        }
        let region = Arc::new(Region { bytes, copy: OnceLock::new() });
        regions.push(Arc::downgrade(&region));
        region
    }

    /// A copy that fails is an error for those who want it, and not for the writer.
    pub fn preserve(&self, storage: &Storage) {
        let Some(regions) = self.0.get() else { return };
        for region in lock(regions).drain(..).filter_map(|region| region.upgrade()) {
            region.copy.get_or_init(|| {
                let mut copy = Buffer::new(region.bytes.len())?;
                copy.copy_from_slice(&storage.read()?[region.bytes.clone()]);
                Ok(copy)
            });
        }
    }
}

/// Dense arrays in host memory, as the operations scheduled so far leave them.
#[derive(Clone)]
pub struct Snapshot {
    arrays: Arc<[Array]>,
    /// Unset until those operations have ended. No later write can start before it is set.
    regions: Arc<OnceLock<Vec<Arc<Region>>>>,
}

impl Snapshot {
    pub fn take(arrays: impl Iterator<Item = Array>) -> Result<Self> {
        let snapshot = Self { arrays: arrays.collect(), regions: Arc::default() };
        let pending = snapshot.clone();
        mxide_engine::push(snapshot.access(), Size::Small, move || {
            pending.regions.get_or_init(|| pending.arrays.iter().map(watch).collect());
            Ok(())
        })?;
        Ok(snapshot)
    }

    fn access(&self) -> Access {
        Access::new(self.arrays.iter().map(Array::var), [])
    }

    /// Arrays with those contents: the same ones where nothing has changed.
    pub fn arrays(&self) -> Result<Vec<Array>> {
        run_now(self.access(), || {
            let restore = |(index, array): (usize, &Array)| {
                let Some(copy) = self.regions.get().and_then(|regions| regions[index].copy.get()) else {
                    return Ok(array.clone());
                };
                let mut tensor = OwnedTensor::new(array.spec().clone())?;
                tensor.buffer.copy_from_slice(copy.as_ref().map_err(Clone::clone)?);
                Ok(Array::holding(tensor, array.device()))
            };
            self.arrays.iter().enumerate().map(restore).collect()
        })
    }
}

fn watch(array: &Array) -> Arc<Region> {
    let storage = array.storage();
    let region = storage.snapshots.region(array.byte_range());
    // Memory that others write to gives no notice.
    if storage.is_exposed() {
        storage.snapshots.preserve(storage);
    }
    region
}
