//! Values derived from weights, such as packed filters. They live as long as a plan uses them, and plans share them.

use std::sync::{Arc, LazyLock, Mutex, Weak};

use mxide_graph::{Context, Node, run};
use mxide_tensor::{OwnedTensor, Result, Spec, Stamp, Tensor, lock};
use rustc_hash::FxHashMap;

use crate::profiler::Steps;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    operator: Option<String>,
    stamps: Vec<Stamp>,
    specs: Vec<Spec>,
}

static SHARED: LazyLock<Mutex<FxHashMap<Key, Weak<OwnedTensor>>>> = LazyLock::new(Mutex::default);

/// One node's output, and the stamps of the inputs that it came from.
#[derive(Default)]
pub struct Cached(Mutex<Option<(Vec<Stamp>, Arc<OwnedTensor>)>>);

impl Cached {
    pub fn get(&self, node: &Node, context: &Context, inputs: &[Tensor], steps: &Steps) -> Result<Arc<OwnedTensor>> {
        let op = node.op.as_ref().expect("only operators are cached");
        let compute = || {
            let mut output = OwnedTensor::new(node.outputs[0].clone())?;
            let result = steps.run(node, || run(op, context, inputs, &mut [output.view_mut()]));
            result.map_err(|error| op.blame(error, &node.name))?;
            Ok(Arc::new(output))
        };
        let mut last = lock(&self.0);
        last.take_if(|(stamps, _)| !stamps.iter().zip(inputs).all(|(&stamp, input)| Some(stamp) == input.stamp));
        if let Some((_, value)) = &*last {
            return Ok(value.clone());
        }
        let Some(stamps) = inputs.iter().map(|input| input.stamp).collect::<Option<Vec<_>>>() else { return compute() };
        let key =
            Key { operator: op.cache_key(), stamps: stamps.clone(), specs: inputs.iter().map(Tensor::spec).collect() };
        let shared = lock(&SHARED).get(&key).and_then(Weak::upgrade);
        let value = shared.map_or_else(compute, Ok)?;
        let mut shared = lock(&SHARED);
        if shared.len() == shared.capacity() {
            shared.retain(|_, value| value.strong_count() > 0);
        }
        shared.insert(key, Arc::downgrade(&value));
        *last = Some((stamps, value.clone()));
        Ok(value)
    }
}
