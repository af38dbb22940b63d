//! Values derived from weights, such as packed filters.
//!
//! Plans share them. One goes when any array that it came from is written or freed, or when no plan has it any more, so
//! a plan that lies idle keeps nothing outdated.

use std::sync::{Arc, LazyLock, Mutex, Weak};

use mxide_graph::{Context, Node, run};
use mxide_tensor::{Derived, OwnedTensor, Result, Spec, Stamp, Tensor, lock};
use rustc_hash::FxHashMap;

use crate::profiler::Steps;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Contents {
    version: u64,
    offset: usize,
}

impl Contents {
    fn of(stamp: Stamp) -> Self {
        Self { version: stamp.version, offset: stamp.offset }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    operator: Option<String>,
    sources: Vec<Contents>,
    specs: Vec<Spec>,
}

struct Entry {
    sources: Vec<Contents>,
    value: Mutex<Option<Arc<OwnedTensor>>>,
}

impl Entry {
    fn value_for(&self, inputs: &[Tensor]) -> Option<Arc<OwnedTensor>> {
        let is_current =
            self.sources.iter().zip(inputs).all(|(&source, input)| input.stamp.map(Contents::of) == Some(source));
        if is_current { lock(&self.value).clone() } else { None }
    }
}

impl Derived for Entry {
    fn forget(&self) {
        *lock(&self.value) = None;
    }
}

static SHARED: LazyLock<Mutex<FxHashMap<Key, Weak<Entry>>>> = LazyLock::new(Mutex::default);

/// One node's latest output.
#[derive(Default)]
pub struct Cached(Mutex<Option<Arc<Entry>>>);

impl Cached {
    pub fn get(&self, node: &Node, context: &Context, inputs: &[Tensor], steps: &Steps) -> Result<Arc<OwnedTensor>> {
        // The lock is kept, so that runs on other threads wait for the value instead of making it too.
        let mut latest = lock(&self.0);
        if let Some(value) = latest.as_ref().and_then(|entry| entry.value_for(inputs)) {
            return Ok(value);
        }
        *latest = None;

        let op = node.op.as_ref().expect("only operators are cached");
        let compute = || {
            let mut output = OwnedTensor::new(node.outputs[0].clone())?;
            let result = steps.run(node, || run(op, context, inputs, &mut [output.view_mut()]));
            result.map_err(|error| op.blame(error, &node.name))?;
            Ok(Arc::new(output))
        };
        // An input without a stamp may change unseen.
        let Some(stamps) = inputs.iter().map(|input| input.stamp).collect::<Option<Vec<_>>>() else { return compute() };
        let sources: Vec<_> = stamps.iter().copied().map(Contents::of).collect();
        let specs = inputs.iter().map(Tensor::spec).collect();
        let key = Key { operator: op.cache_key(), sources: sources.clone(), specs };
        *latest = lock(&SHARED).get(&key).and_then(Weak::upgrade);
        if let Some(value) = latest.as_ref().and_then(|entry| entry.value_for(inputs)) {
            return Ok(value);
        }

        let value = compute()?;
        let entry = Arc::new(Entry { sources, value: Some(value.clone()).into() });
        let weak = Arc::downgrade(&entry);
        stamps.iter().for_each(|stamp| stamp.dependents.add(weak.clone()));
        share(key, weak);
        *latest = Some(entry);
        Ok(value)
    }
}

fn share(key: Key, entry: Weak<Entry>) {
    let mut shared = lock(&SHARED);
    if shared.len() == shared.capacity() {
        shared.retain(|_, entry| entry.strong_count() > 0);
    }
    shared.insert(key, entry);
}
