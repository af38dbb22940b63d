//! The pass PlaceDevice.

use std::collections::BTreeMap;
use std::sync::Arc;

use mxide_tensor::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::NnvmGraph;
use crate::symbol::Entry;
use crate::{Op, Symbol, Topology};

impl NnvmGraph {
    /// Sets `device` for each node by looking its attribute `device_group_attr_key` up in `device_assign_map`, and puts
    /// the operator `device_copy_op` wherever a value crosses to another device.
    pub fn place_device(mut self) -> Result<Self> {
        let topology = Topology::new(&self.symbol)?;
        let key: String = self.required("device_group_attr_key")?;
        let copy_name: String = self.required("device_copy_op")?;
        let mut devices = assign(&topology, &key, &self.required("device_assign_map")?)?;
        if devices.iter().any(|&device| device != devices[0]) {
            let symbol;
            (symbol, devices) = insert_copies(&topology, &devices, &Op::named(&copy_name, &[])?)?;
            // The other attributes count nodes that have moved.
            self = Self::new(symbol);
        }
        self.attributes
            .retain(|key, _| !matches!(&**key, "device_group_attr_key" | "device_assign_map" | "device_copy_op"));
        self.set("device", devices);
        Ok(self)
    }
}

/// A node that no group reaches goes to device 0.
fn assign(topology: &Topology, key: &str, groups: &BTreeMap<String, i32>) -> Result<Vec<i32>> {
    let mut claimed = Vec::new();
    for node in &topology.nodes {
        let of_group = |group: String| {
            let missing = || error!("device_assign_map lacks the group {group:?} of the node {:?}", node.name);
            groups.get(&group).copied().ok_or_else(missing)
        };
        claimed.push(node.attr(key).map(of_group).transpose()?);
    }
    Ok(topology.spread(claimed).into_iter().map(Option::unwrap_or_default).collect())
}

fn insert_copies(topology: &Topology, devices: &[i32], copy: &Op) -> Result<(Symbol, Vec<i32>)> {
    ensure!(copy.input_count() == 1 && copy.output_count() > 0, "the operator {} cannot copy a value", copy.name());
    let (mut moved, mut placed) = (FxHashMap::<_, Entry>::default(), FxHashMap::default());
    let symbol = topology.rebuild(|index, mut data| {
        let (node, device) = (&topology.nodes[index], devices[index]);
        for (at, (entry, &value)) in data.inputs.iter_mut().zip(&node.inputs).enumerate() {
            if devices[topology.producers[value]] == device {
                continue;
            }
            let (source, output) = topology.origin(value);
            let is_written = node.op.as_ref().is_some_and(|op| op.mutated().contains(&at));
            ensure!(!is_written, "the node {:?} writes to {:?}, which is on another device", node.name, source.name);
            let make = || Symbol::apply_to(copy, &format!("{}_{output}_copy", source.name), [entry.clone()]);
            *entry = moved.entry((value, device)).or_insert_with(make).clone();
            placed.insert(Arc::as_ptr(&entry.node), device);
        }
        let copies = node.remake(data);
        placed.extend(copies.iter().map(|entry| (Arc::as_ptr(&entry.node), device)));
        Ok(copies)
    })?;
    let devices = Topology::new(&symbol)?.nodes.iter().map(|node| placed[&Arc::as_ptr(&node.source)]).collect();
    Ok((symbol, devices))
}
