//! Lets values that were derived from an array's contents, such as packed weights, last just as long as those do.

use std::sync::{Mutex, OnceLock, Weak};

use crate::lock;

/// Names a tensor's contents: equal versions and offsets mean equal bytes.
#[derive(Clone, Copy, Debug)]
pub struct Stamp<'a> {
    pub version: u64,
    pub offset: usize,
    pub dependents: &'a Dependents,
}

pub trait Derived: Send + Sync {
    /// Gives up the value, since something that it came from has changed or gone.
    fn forget(&self);
}

type List = Mutex<Vec<Weak<dyn Derived>>>;

/// What was derived from one version of an array. Most arrays have nothing, and then a write costs one load.
#[derive(Debug, Default)]
pub struct Dependents(OnceLock<Box<List>>);

impl Dependents {
    pub fn add(&self, derived: Weak<dyn Derived>) {
        let mut all = lock(self.0.get_or_init(Box::default));
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(derived);
    }

    pub fn forget_all(&self) {
        let Some(all) = self.0.get() else { return };
        let all = std::mem::take(&mut *lock(all));
        all.iter().filter_map(Weak::upgrade).for_each(|derived| derived.forget());
    }
}

impl Drop for Dependents {
    fn drop(&mut self) {
        self.forget_all();
    }
}
