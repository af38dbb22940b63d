//! The passes SaveJSON, LoadJSON and LoadLegacyJSON.

use mxide_tensor::{Result, error};
use serde_json::Value as Json;

use super::{Attribute, NnvmGraph, about};
use crate::symbol::load::{read_graph, version_of};
use crate::{Symbol, VERSION};

impl NnvmGraph {
    /// Gives an empty graph whose attribute `json` holds this one.
    pub fn save_json(self) -> Result<Self> {
        let member =
            |(key, value): (&String, &Attribute)| Some(format!("{}: {}", Json::from(&**key), value.to_json()?));
        let mut saved = Self::default();
        saved.set("json", self.symbol.to_json_with(self.attributes.iter().filter_map(member).collect())?);
        Ok(saved)
    }

    /// Gives the graph that the attribute `json` holds, as it is written.
    pub fn load_json(self) -> Result<Self> {
        self.load(|json| read_graph(json, VERSION.into()))
    }

    /// As [`load_json`](Self::load_json), but brings what an older MXNet wrote up to date.
    pub fn load_legacy_json(self) -> Result<Self> {
        self.load(|json| read_graph(json, version_of(json)))
    }

    fn load(self, read: impl FnOnce(&Json) -> Result<Symbol>) -> Result<Self> {
        let text: String = self.required("json")?;
        let json: Json = serde_json::from_str(&text).map_err(|error| error!("invalid graph JSON: {error}"))?;
        let mut graph = Self::new(read(&json)?);
        for (key, value) in json["attrs"].as_object().into_iter().flatten() {
            graph.attributes.insert(key.clone(), Attribute::from_json(value.clone()).map_err(about(key))?);
        }
        Ok(graph)
    }
}
