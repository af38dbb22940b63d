//! Decides, for every device, how a kernel is spared from overlapping memory. The time that it takes follows the number
//! of arrays.

use std::sync::Arc;

use mxide_graph::{Compute, Op};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Array;
use crate::storage::Storage;

/// With no more targets than this, comparing each is the quickest.
const FEW: usize = 8;

/// Where a kernel finds an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Direct,
    /// In this target, which is the same array.
    InPlace(usize),
    /// In a copy, since the kernel would overwrite the original.
    Copied,
}

/// The ways in and out of one call's kernel.
pub struct Routing<'a> {
    op: &'a Op,
    targets: Targets<'a>,
    /// The targets whose results wait in temporaries, in ascending order.
    staged: Vec<usize>,
    /// For each input, how many targets start as a copy of it.
    starts: SmallVec<[u32; 8]>,
}

impl<'a> Routing<'a> {
    /// `targets` are the outputs, and then the mutated inputs. Some may be staged for the caller's own reasons.
    #[inline]
    pub fn new(op: &'a Op, input_count: usize, targets: &'a [Array], staged_anyway: &[usize]) -> Self {
        let count = targets.len();
        let targets = Targets::new(targets);
        let mut staged = Vec::new();
        let mut starts = SmallVec::from_elem(0, input_count);
        for target in 0..count {
            if targets.is_staged(target) || staged_anyway.contains(&target) {
                staged.push(target);
            }
            if let Some(input) = op.start_of(target, count) {
                starts[input] += 1;
            }
        }
        Self { op, targets, staged, starts }
    }

    pub fn staged(&self) -> &[usize] {
        &self.staged
    }

    pub fn is_direct(&self, target: usize) -> bool {
        self.staged.binary_search(&target).is_err()
    }

    #[inline]
    pub fn reading(&self, index: usize, input: &Array) -> Reading {
        let Some(target) = self.targets.first_sharing(input, |target| self.is_direct(target)) else {
            return Reading::Direct;
        };
        let all = self.targets.all;
        let is_elementwise = matches!(self.op.compute(), Compute::Expression(_) | Compute::View);
        let only_seeds_it = || self.starts[index] == 1 && self.op.start_of(target, all.len()) == Some(index);
        if all[target].is_same_as(input) && (is_elementwise || only_seeds_it()) {
            Reading::InPlace(target)
        } else {
            Reading::Copied
        }
    }
}

/// Finds the targets that share memory with an array.
pub struct Targets<'a> {
    all: &'a [Array],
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
    pub fn new(all: &'a [Array]) -> Self {
        if all.len() <= FEW {
            return Self { all, index: None };
        }
        let mut index = Box::<Index>::default();
        for (target, array) in all.iter().enumerate() {
            index.by_storage.entry(Arc::as_ptr(array.storage())).or_default().push(target);
            if array.storage().is_exposed() {
                index.exposed.push(target);
            }
        }
        Self { all, index: Some(index) }
    }

    /// The first target that shares memory with an array, among those that `counts` accepts.
    pub fn first_sharing(&self, array: &Array, counts: impl Fn(usize) -> bool) -> Option<usize> {
        let is_it = |&target: &usize| self.all[target].shares_storage(array) && counts(target);
        let Some(index) = &self.index else { return (0..self.all.len()).find(is_it) };
        let of_its_storage = index.by_storage.get(&Arc::as_ptr(array.storage()));
        let first = of_its_storage.and_then(|targets| targets.iter().copied().find(is_it));
        if !array.storage().is_exposed() {
            return first;
        }
        first.into_iter().chain(index.exposed.iter().copied().find(is_it)).min()
    }

    /// Whether a target's result must wait in a temporary, since an earlier target has the same memory.
    fn is_staged(&self, target: usize) -> bool {
        self.first_sharing(&self.all[target], |_| true).is_some_and(|first| first < target)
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
            let mut all: Vec<_> = (0..count).map(|_| new()).collect();
            all[1] = whole.rows(0..2).unwrap();
            all[count - 1] = whole.rows(2..4).unwrap();
            let targets = Targets::new(&all);
            assert_eq!((0..count).filter(|&target| targets.is_staged(target)).collect::<Vec<_>>(), [count - 1]);
            assert_eq!(targets.first_sharing(&whole, |_| true), Some(1));
            assert_eq!(targets.first_sharing(&whole, |target| target != 1), Some(count - 1));
            assert_eq!(targets.first_sharing(&new(), |_| true), None);
        }
    }
}
