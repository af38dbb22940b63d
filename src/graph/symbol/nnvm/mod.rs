//! NNVM's graphs: a symbol with typed attributes, which passes read and write.

mod attribute;
mod devices;
mod gradient;
mod inference;
mod json;
mod memory;
mod mutation;
mod print;

use std::collections::BTreeMap;

use attribute::{Attribute, Kind};
pub use memory::StoragePlan;
use mxide_tensor::{Result, ensure, error};

use super::Symbol;

/// Attributes that are lists have an item for each node or value, in the order of a [`Topology`](super::Topology).
#[derive(Clone, Default)]
pub struct NnvmGraph {
    pub symbol: Symbol,
    attributes: BTreeMap<String, Attribute>,
}

impl NnvmGraph {
    pub fn new(symbol: Symbol) -> Self {
        Self { symbol, attributes: BTreeMap::new() }
    }

    /// Sets an attribute from JSON of the form `[type, value]`.
    pub fn set_json(&mut self, key: &str, text: &str) -> Result<()> {
        let json = serde_json::from_str(text).map_err(|error| error!("{error}"));
        let attribute = json.and_then(Attribute::from_json).map_err(about(key))?;
        self.attributes.insert(key.into(), attribute);
        Ok(())
    }

    pub fn json(&self, key: &str) -> Result<Option<String>> {
        let json = |attribute: &Attribute| {
            attribute.to_json().ok_or_else(|| error!("the attribute {key} is a list of nodes, which has no JSON form"))
        };
        self.attributes.get(key).map(json).transpose()
    }

    pub fn set_entries(&mut self, key: &str, entries: Symbol) {
        self.set(key, entries);
    }

    fn set(&mut self, key: &str, value: impl Kind) {
        self.attributes.insert(key.into(), value.wrap());
    }

    fn optional<T: Kind>(&self, key: &str) -> Result<Option<T>> {
        self.attributes.get(key).map(T::unwrap).transpose().map_err(about(key))
    }

    fn required<T: Kind>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| error!("the graph needs the attribute {key} ({})", T::NAME))
    }

    /// For a pass's arguments, which its result does not keep.
    fn take<T: Kind>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.optional(key);
        self.attributes.remove(key);
        value
    }
}

fn about(key: &str) -> impl Fn(mxide_tensor::Error) -> mxide_tensor::Error {
    move |error| error.within(format_args!("attribute {key}"))
}

fn check_length(key: &str, length: usize, expected: usize) -> Result<()> {
    ensure!(length == expected, "the attribute {key} has {length} items, but the graph needs {expected}");
    Ok(())
}
