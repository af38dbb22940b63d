//! Values that are derived from arrays, such as packed weights. Each belongs to one version of its first source, so it is
//! shared by all who ask for it, and goes when any of its sources is written or freed.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::{Result, lock};

/// The forms that are kept of the same bytes, and the values that one array keeps of all its parts.
const MOST_FORMS: usize = 4;
const MOST_VALUES: usize = 256;

/// Names a tensor's contents: equal versions and offsets mean equal bytes.
#[derive(Clone, Copy, Debug)]
pub struct Stamp<'a> {
    pub version: u64,
    pub offset: usize,
    pub dependents: &'a Dependents,
}

/// When a derived value starts to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    AtOnce,
    /// For sources that usually change between two uses, as weights do in training.
    OnSecondUse,
}

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Debug)]
struct Entry {
    key: Box<dyn Any + Send + Sync>,
    /// The version and the offset of each source.
    sources: Vec<(u64, usize)>,
    value: Mutex<Option<Shared>>,
}

#[derive(Debug, Default)]
struct Entries {
    /// The most recently used comes last.
    owned: Vec<Arc<Entry>>,
    /// Those of other arrays, of which this is a later source.
    borrowed: Vec<Weak<Entry>>,
}

/// What was derived from one version of an array. Most arrays have nothing, and then a write costs one load.
#[derive(Debug, Default)]
pub struct Dependents(OnceLock<Box<Mutex<Entries>>>);

impl Dependents {
    fn entries(&self) -> &Mutex<Entries> {
        self.0.get_or_init(Box::default)
    }

    fn find(&self, is_it: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
        let owned = &mut lock(self.0.get()?).owned;
        let place = owned.iter().rposition(|entry| is_it(entry))?;
        owned[place..].rotate_left(1);
        owned.last().cloned()
    }

    fn own(&self, entry: Arc<Entry>) {
        let owned = &mut lock(self.entries()).owned;
        let is_rival = |other: &Arc<Entry>| other.sources[0] == entry.sources[0];
        if owned.iter().filter(|other| is_rival(other)).count() == MOST_FORMS {
            owned.iter().position(is_rival).map(|oldest| owned.remove(oldest));
        } else if owned.len() == MOST_VALUES {
            owned.remove(0);
        }
        owned.push(entry);
    }

    fn borrow(&self, entry: &Arc<Entry>) {
        let borrowed = &mut lock(self.entries()).borrowed;
        borrowed.retain(|earlier| earlier.strong_count() > 0);
        borrowed.push(Arc::downgrade(entry));
    }

    pub fn forget_all(&self) {
        let Some(entries) = self.0.get() else { return };
        let entries = std::mem::take(&mut *lock(entries));
        entries.borrowed.iter().filter_map(Weak::upgrade).for_each(|entry| *lock(&entry.value) = None);
    }
}

impl Drop for Dependents {
    fn drop(&mut self) {
        self.forget_all();
    }
}

/// The value that `make` derives from some tensors, which is made once for each key while those stay as they are.
///
/// `make` is told whether its value will be kept. None is if a source has no stamp, since that may change unseen.
pub fn derive<'a, K, V>(
    key: &K,
    sources: impl Iterator<Item = Option<Stamp<'a>>> + Clone,
    keep: Keep,
    make: impl FnOnce(bool) -> Result<V>,
) -> Result<Arc<V>>
where
    K: Any + Clone + PartialEq + Send + Sync,
    V: Any + Send + Sync,
{
    let stamps = || sources.clone().flatten();
    let Some(owner) = stamps().next().filter(|_| sources.clone().all(|stamp| stamp.is_some())) else {
        return make(false).map(Arc::new);
    };
    let contents = || stamps().map(|stamp| (stamp.version, stamp.offset));
    let is_it = |entry: &Entry| entry.sources.iter().copied().eq(contents()) && entry.key.downcast_ref() == Some(key);
    let entry = match owner.dependents.find(is_it) {
        Some(entry) => entry,
        None => {
            let key = Box::new(key.clone());
            let entry = Arc::new(Entry { key, sources: contents().collect(), value: Mutex::default() });
            owner.dependents.own(entry.clone());
            stamps().skip(1).for_each(|stamp| stamp.dependents.borrow(&entry));
            if keep == Keep::OnSecondUse {
                return make(false).map(Arc::new);
            }
            entry
        }
    };
    // The lock is kept, so that other threads wait for the value instead of making it too.
    let mut kept = lock(&entry.value);
    if let Some(value) = kept.clone().and_then(|value| value.downcast().ok()) {
        return Ok(value);
    }
    let value = Arc::new(make(true)?);
    *kept = Some(value.clone());
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derived(key: u8, sources: &[&Dependents], keep: Keep) -> Arc<bool> {
        let stamps = sources.iter().map(|&dependents| Some(Stamp { version: 1, offset: 0, dependents }));
        derive(&key, stamps, keep, Ok).unwrap()
    }

    #[test]
    fn a_value_lasts_until_any_source_changes() {
        let sources = [&Dependents::default(), &Dependents::default()];
        for changed in sources {
            let value = Arc::downgrade(&derived(0, &sources, Keep::AtOnce));
            assert!(Arc::ptr_eq(&value.upgrade().unwrap(), &derived(0, &sources, Keep::AtOnce)));
            changed.forget_all();
            assert!(value.upgrade().is_none());
        }
    }

    #[test]
    fn a_value_can_wait_for_a_second_use() {
        let source = Dependents::default();
        let [first, second, third] = [(); 3].map(|()| derived(0, &[&source], Keep::OnSecondUse));
        assert!(!*first && *second && Arc::ptr_eq(&second, &third));
    }

    #[test]
    fn the_form_that_was_used_longest_ago_goes() {
        let source = Dependents::default();
        let values = [0, 1, 2, 3, 0, 4].map(|key| Arc::downgrade(&derived(key, &[&source], Keep::AtOnce)));
        assert_eq!(values.map(|value| value.strong_count()), [1, 0, 1, 1, 1, 1]);
    }
}
