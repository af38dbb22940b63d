//! A cache of the few things that were asked for last.

use std::sync::Mutex;

use mxide_tensor::{Result, lock};

/// Keeps at most `N` values. The most recently used comes first.
pub struct Lru<K, V, const N: usize>(Mutex<Vec<(K, V)>>);

impl<K, V, const N: usize> Default for Lru<K, V, N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V: Clone, const N: usize> Lru<K, V, N> {
    pub fn find(&self, is_it: impl Fn(&K) -> bool) -> Option<V> {
        let mut entries = lock(&self.0);
        let place = entries.iter().position(|(key, _)| is_it(key))?;
        if place > 0 {
            entries[..=place].rotate_right(1);
        }
        Some(entries[0].1.clone())
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = lock(&self.0);
        entries.insert(0, (key, value));
        let oldest = if entries.len() > N { entries.pop() } else { None };
        // Dropping a value may call back into a front end.
        drop(entries);
        drop(oldest);
    }

    /// `make` runs without the lock, since it may call back, or take longer than a fork waits.
    pub fn get_or_make(&self, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<V>
    where
        K: PartialEq,
    {
        if let Some(value) = self.find(|known| *known == key) {
            return Ok(value);
        }
        let value = make(&key)?;
        self.insert(key, value.clone());
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_that_was_used_longest_ago_goes() {
        let recent = Lru::<u8, u8, 2>::default();
        for key in [1, 2, 1, 3] {
            recent.get_or_make(key, |key| Ok(key * 10)).unwrap();
        }
        assert_eq!([1, 2, 3].map(|key| recent.find(|known| *known == key)), [Some(10), None, Some(30)]);
    }
}
