//! Which device each of an executor's nodes runs on.

use mxide_graph::Topology;
use mxide_tensor::{Device, Result};
use rustc_hash::FxHashMap;

use crate::available;

#[derive(Clone)]
pub struct Placement {
    /// For the nodes that no group claims.
    pub device: Device,
    /// By `ctx_group` attribute. A device that is not there fails only when it is used.
    groups: FxHashMap<String, Device>,
}

impl Placement {
    pub fn on(device: Device) -> Self {
        Self { device, groups: FxHashMap::default() }
    }

    pub fn with_groups(device: Device, groups: &FxHashMap<&str, Device>) -> Self {
        Self { device, groups: groups.iter().map(|(&name, &device)| (name.into(), device)).collect() }
    }

    /// The device of a node's own group.
    pub(super) fn of_group(&self, topology: &Topology, node: usize) -> Option<Device> {
        if self.groups.is_empty() {
            return None;
        }
        self.groups.get(&topology.nodes[node].attr("__ctx_group__")?).copied()
    }

    pub(super) fn of_nodes(&self, topology: &Topology) -> Result<Vec<Device>> {
        let claimed = (0..topology.nodes.len()).map(|node| self.of_group(topology, node)).collect();
        topology.spread(claimed).into_iter().map(|device| available(device.unwrap_or(self.device))).collect()
    }
}
