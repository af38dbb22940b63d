//! Finds the arrays of an operation that share memory with its targets, in a time that follows their number.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::storage::Storage;
use crate::{Array, Request};

/// With no more targets than this, comparing each is the quickest.
const FEW: usize = 8;

pub struct Targets<'a> {
    all: &'a [(Array, Request)],
    /// `None` if there are few.
    index: Option<Box<Index>>,
}

#[derive(Default)]
struct Index {
    by_storage: FxHashMap<*const Storage, Vec<usize>>,
    /// Only these can share memory with another storage.
    exposed: Vec<usize>,
}

impl<'a> Targets<'a> {
    pub fn new(all: &'a [(Array, Request)]) -> Self {
        if all.len() <= FEW {
            return Self { all, index: None };
        }
        let mut index = Box::<Index>::default();
        for (target, (array, _)) in all.iter().enumerate() {
            index.by_storage.entry(Arc::as_ptr(array.storage())).or_default().push(target);
            if array.storage().is_exposed() {
                index.exposed.push(target);
            }
        }
        Self { all, index: Some(index) }
    }

    /// The first target that shares memory with an array, among those that `counts` accepts.
    pub fn first_sharing(&self, array: &Array, counts: impl Fn(usize) -> bool) -> Option<usize> {
        let is_it = |&target: &usize| self.all[target].0.shares_storage(array) && counts(target);
        let Some(index) = &self.index else { return (0..self.all.len()).find(is_it) };
        let of_its_storage = index.by_storage.get(&Arc::as_ptr(array.storage()));
        let first = of_its_storage.and_then(|targets| targets.iter().copied().find(is_it));
        if !array.storage().is_exposed() {
            return first;
        }
        first.into_iter().chain(index.exposed.iter().copied().find(is_it)).min()
    }

    /// Whether a target's result must wait in a temporary: it is added, or an earlier target has the same memory.
    pub fn is_staged(&self, target: usize) -> bool {
        let (array, request) = &self.all[target];
        *request == Request::Add || self.first_sharing(array, |_| true).is_some_and(|first| first < target)
    }
}

#[cfg(test)]
mod tests {
    use mxide_tensor::{DType, Device, Spec};

    use super::*;

    #[test]
    fn few_and_many_targets_give_the_same_answers() {
        let new = || Array::new(Spec::new([4], DType::F32), Device::CPU).unwrap();
        for count in [3, 3 * FEW] {
            let whole = new();
            let mut all: Vec<_> = (0..count).map(|_| (new(), Request::Write)).collect();
            all[0].1 = Request::Add;
            all[1].0 = whole.rows(0..2).unwrap();
            all[count - 1].0 = whole.rows(2..4).unwrap();
            let targets = Targets::new(&all);
            assert_eq!((0..count).filter(|&target| targets.is_staged(target)).collect::<Vec<_>>(), [0, count - 1]);
            assert_eq!(targets.first_sharing(&whole, |_| true), Some(1));
            assert_eq!(targets.first_sharing(&whole, |target| target != 1), Some(count - 1));
            assert_eq!(targets.first_sharing(&new(), |_| true), None);
        }
    }
}
