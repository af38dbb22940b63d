//! Values derived from weights, such as packed filters.
//!
//! Plans share them. One goes when any array that it came from is written or freed, or when no plan has it any more, so
//! a plan that lies idle keeps nothing outdated.

use std::any::Any;
use std::collections::VecDeque;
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
    /// A tensor, or a view of a GPU's memory.
    value: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Entry {
    fn value_for<'a, T: Any + Send + Sync>(&self, stamps: impl Iterator<Item = Option<Stamp<'a>>>) -> Option<Arc<T>> {
        let is_current =
            self.sources.iter().zip(stamps).all(|(&source, stamp)| stamp.map(Contents::of) == Some(source));
        if is_current { lock(&self.value).clone()?.downcast().ok() } else { None }
    }
}

impl Derived for Entry {
    fn forget(&self) {
        *lock(&self.value) = None;
    }
}

static SHARED: LazyLock<Mutex<FxHashMap<Key, Weak<Entry>>>> = LazyLock::new(Mutex::default);

/// The most layers of one shape whose weights stay packed when a network is called a layer at a time.
const MOST_WEIGHTS: usize = 64;

/// One node's outputs.
#[derive(Default)]
pub struct Cached(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    entries: Vec<Arc<Entry>>,
    /// For a node that serves many weights: those that it has met once. Any other node keeps just its latest output.
    met_once: Option<VecDeque<Vec<Contents>>>,
}

impl Kept {
    fn value_for<'a, T: Any + Send + Sync>(
        &self,
        stamps: impl Iterator<Item = Option<Stamp<'a>>> + Clone,
    ) -> Option<Arc<T>> {
        self.entries.iter().find_map(|entry| entry.value_for(stamps.clone()))
    }

    fn make_room(&mut self) {
        self.entries.retain(|entry| lock(&entry.value).is_some());
        let most = if self.met_once.is_some() { MOST_WEIGHTS } else { 1 };
        if self.entries.len() == most {
            self.entries.remove(0);
        }
    }

    /// A network that runs once before it is hybridized would otherwise keep a copy that nothing reads again.
    fn is_worth_keeping(&mut self, sources: &[Contents]) -> bool {
        let Some(met_once) = &mut self.met_once else { return true };
        if met_once.iter().any(|met| met == sources) {
            return true;
        }
        met_once.truncate(MOST_WEIGHTS - 1);
        met_once.push_front(sources.to_vec());
        false
    }
}

impl Cached {
    pub fn for_many_weights() -> Self {
        Self(Kept { entries: Vec::new(), met_once: Some(VecDeque::new()) }.into())
    }

    pub fn get(&self, node: &Node, context: &Context, inputs: &[Tensor], steps: &Steps) -> Result<Arc<OwnedTensor>> {
        let op = node.op.as_ref().expect("only operators are cached");
        let compute = || {
            let mut output = OwnedTensor::new(node.outputs[0].clone())?;
            let result = steps.run(node, || run(op, context, inputs, &mut [output.view_mut()]));
            result.map_err(|error| op.blame(error, &node.name))?;
            Ok(output)
        };
        self.get_or(node, inputs.iter().map(|input| input.stamp), inputs.iter().map(Tensor::spec), compute)
    }

    /// The stamps and the specs are those of the node's inputs.
    pub fn get_or<'a, T: Any + Send + Sync>(
        &self,
        node: &Node,
        stamps: impl Iterator<Item = Option<Stamp<'a>>> + Clone,
        specs: impl Iterator<Item = Spec>,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        // The lock is kept, so that runs on other threads wait for the value instead of making it too.
        let mut kept = lock(&self.0);
        if let Some(value) = kept.value_for(stamps.clone()) {
            return Ok(value);
        }
        kept.make_room();

        // An input without a stamp may change unseen.
        let Some(stamps) = stamps.collect::<Option<Vec<_>>>() else { return compute().map(Arc::new) };
        let sources: Vec<_> = stamps.iter().copied().map(Contents::of).collect();
        if !kept.is_worth_keeping(&sources) {
            return compute().map(Arc::new);
        }
        let operator = node.op.as_ref().and_then(|op| op.cache_key());
        let key = Key { operator, sources: sources.clone(), specs: specs.collect() };
        let shared = lock(&SHARED).get(&key).and_then(Weak::upgrade);
        if let Some(value) = shared.as_ref().and_then(|entry| entry.value_for(stamps.iter().copied().map(Some))) {
            kept.entries.extend(shared);
            return Ok(value);
        }

        let value = Arc::new(compute()?);
        let entry = Arc::new(Entry { sources, value: Mutex::new(Some(value.clone())) });
        let weak = Arc::downgrade(&entry);
        stamps.iter().for_each(|stamp| stamp.dependents.add(weak.clone()));
        share(key, weak);
        kept.entries.push(entry);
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
