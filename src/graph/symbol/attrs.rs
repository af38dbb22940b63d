//! The attributes of a symbol's nodes.

use mxide_tensor::{Result, bail, error};

use super::{Symbol, Topology};
use crate::params::plain_text;
use crate::{Attrs, Op};

/// Attributes that are stored as `__key__`, but set and read as `key` too.
pub(super) const RESERVED: [&str; 5] = ["ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"];

pub(super) fn stored_key(key: String) -> Result<String> {
    match RESERVED.iter().find(|reserved| key.ends_with(**reserved)) {
        None => Ok(key),
        Some(reserved) if key == *reserved => Ok(format!("__{key}__")),
        Some(reserved) => bail!("the attribute {key} is no longer supported: set {reserved} on the variable itself"),
    }
}

/// Each attribute, and the reserved ones under their plain names as well.
fn listed(attrs: &Attrs) -> impl Iterator<Item = (&str, &str)> {
    attrs.iter().flat_map(|(key, value)| {
        let plain = key.strip_prefix("__").and_then(|key| key.strip_suffix("__")).filter(|key| RESERVED.contains(key));
        std::iter::once(key.as_str()).chain(plain).map(move |key| (key, value.as_str()))
    })
}

impl Symbol {
    /// An attribute, or one of `name`, `op_name` and `_value_index`. A group of several nodes has none.
    pub fn attr(&self, key: &str) -> Option<String> {
        let node = self.sole_node()?.data();
        match key {
            "name" => Some(node.name.to_string()),
            "op_name" => Some(node.op.as_ref().map_or("null", Op::name).into()),
            "_value_index" => {
                Some(self.outputs.iter().map(|entry| entry.index.to_string()).collect::<Vec<_>>().join(", "))
            }
            _ => listed(&node.attrs).find(|attr| attr.0 == key).map(|attr| attr.1.into()),
        }
    }

    pub fn set_attr(&self, key: &str, value: &str) -> Result<()> {
        let node = self.sole_node().ok_or_else(|| error!("cannot set the attribute {key} of a group of symbols"))?;
        if key == "name" {
            node.data().name = value.into();
            return Ok(());
        }
        let (mut attrs, op) = {
            let data = node.data();
            (data.attrs.clone(), data.op.clone())
        };
        attrs.insert(stored_key(key.into())?, plain_text(value).into());
        let op = match op.as_ref().and_then(|op| Some((op.source()?.0, op.subgraphs()))) {
            Some((def, subgraphs)) => Some(Op::with_subgraphs(def, attrs.clone(), subgraphs.to_vec())?),
            None => op,
        };
        let mut data = node.data();
        (data.attrs, data.op) = (attrs, op);
        Ok(())
    }

    /// The attributes of the first output's node.
    pub fn attrs(&self) -> Vec<(String, String)> {
        let attrs = self.outputs.first().map(|entry| entry.node.data().attrs.clone()).unwrap_or_default();
        listed(&attrs).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// The attributes of all nodes, with keys of the form `node$key`.
    pub fn all_attrs(&self) -> Result<Vec<(String, String)>> {
        let mut all = Vec::new();
        for node in Topology::new(self)?.nodes {
            all.extend(
                listed(&node.source.data().attrs).map(|(key, value)| (format!("{}${key}", node.name), value.into())),
            );
        }
        Ok(all)
    }
}
