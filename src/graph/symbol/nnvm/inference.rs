//! The passes InferShape and InferType.

use mxide_tensor::{DType, Result, Shape, UNKNOWN, ensure};

use super::{Kind, NnvmGraph, about, check_length};
use crate::params::{MaybeDims, Param};
use crate::{Fact, Topology};

/// A fact as attributes spell it. An unknown type is -1, an unknown dimension 0 and an unknown shape empty.
pub(super) trait Spelt: Fact {
    type Item;
    const KEY: &str;

    fn read(item: Self::Item) -> Result<Option<Self>>;

    fn write(fact: Option<&Self>) -> Self::Item;

    fn parse_item(text: &str) -> Result<Self::Item>;
}

impl Spelt for Shape {
    type Item = Vec<i64>;
    const KEY: &str = "shape";

    fn read(dims: Vec<i64>) -> Result<Option<Self>> {
        Ok(Self::from_signed(dims)?.from_legacy())
    }

    fn write(shape: Option<&Self>) -> Vec<i64> {
        shape.iter().flat_map(|shape| shape.iter()).map(|&dim| if dim == UNKNOWN { 0 } else { dim as i64 }).collect()
    }

    fn parse_item(text: &str) -> Result<Vec<i64>> {
        Ok(MaybeDims::parse(text)?.0.into_iter().flat_map(|dims| dims.0).collect())
    }
}

impl Spelt for DType {
    type Item = i32;
    const KEY: &str = "dtype";

    fn read(code: i32) -> Result<Option<Self>> {
        (code != -1).then(|| Self::from_code(code)).transpose()
    }

    fn write(dtype: Option<&Self>) -> i32 {
        dtype.map_or(-1, |dtype| dtype.code())
    }

    fn parse_item(text: &str) -> Result<i32> {
        i32::parse(text)
    }
}

impl NnvmGraph {
    /// Sets `shape` and `shape_num_unknown_nodes`, from `shape_inputs` and the nodes' attribute `shape_attr_key`.
    pub fn infer_shape(self) -> Result<Self> {
        self.infer::<Shape>(false)
    }

    /// As [`infer_shape`](Self::infer_shape), with `dtype` for `shape` in each name.
    pub fn infer_type(self) -> Result<Self> {
        self.infer::<DType>(true)
    }

    /// What the graph says of each value.
    pub(super) fn facts<F: Spelt>(&self, topology: &Topology) -> Result<Vec<Option<F>>>
    where
        Vec<F::Item>: Kind,
    {
        let Some(items) = self.optional::<Vec<F::Item>>(F::KEY)? else { return Ok(vec![None; topology.value_count()]) };
        check_length(F::KEY, items.len(), topology.value_count())?;
        items.into_iter().map(F::read).collect::<Result<_>>().map_err(about(F::KEY))
    }

    fn infer<F: Spelt>(mut self, numpy: bool) -> Result<Self>
    where
        Vec<F::Item>: Kind,
    {
        let (topology, inputs_key) = (Topology::new(&self.symbol)?, format!("{}_inputs", F::KEY));
        let mut facts = self.facts::<F>(&topology)?;
        let inputs: Vec<F::Item> = self.take(&inputs_key)?.unwrap_or_default();
        let (given, count) = (inputs.len(), topology.variables.len());
        ensure!(given <= count, "the attribute {inputs_key} has {given} items, but the graph has {count} inputs");
        for (variable, item) in topology.variables.iter().zip(inputs) {
            facts[variable.value] = F::read(item).map_err(about(&inputs_key))?;
        }
        if let Some(key) = self.take::<String>(&format!("{}_attr_key", F::KEY))? {
            for variable in &topology.variables {
                if let (None, Some(text)) = (&facts[variable.value], topology.nodes[variable.node].attr(&key)) {
                    let fact = F::parse_item(&text).and_then(F::read);
                    facts[variable.value] = fact.map_err(|error| about(&key)(error).within(&variable.name))?;
                }
            }
        }
        let facts = topology.infer(facts, numpy)?;
        let unknown = facts.iter().filter(|fact| !fact.as_ref().is_some_and(F::is_complete)).count();
        self.set(&format!("{}_num_unknown_nodes", F::KEY), unknown);
        self.set(F::KEY, facts.iter().map(|fact| F::write(fact.as_ref())).collect::<Vec<_>>());
        Ok(self)
    }
}
