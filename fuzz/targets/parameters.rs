//! An operator's name, and then a line `key=value` for each of its parameters.
#![no_main]

use mxide_graph::{Op, Registry};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let registry = Registry::install(|| mxide_ops::registry(mxide_ops::operators()));
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let Ok(def) = registry.find(lines.next().unwrap_or_default()) else { return };
    let attrs = lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into()));
    if let Ok(op) = Op::parse(def, attrs.collect()) {
        assert!(op.signature().hidden_outputs() <= op.output_count());
        assert!(op.signature().subgraph_count() > 0 || op.mutated().iter().all(|&input| input < op.input_count()));
    }
});
