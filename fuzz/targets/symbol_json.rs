//! Symbol JSON. Whatever is loaded from it must survive being saved again.
#![no_main]

use mxide_graph::{Registry, Symbol};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    Registry::install(|| mxide_ops::registry(mxide_ops::operators()));
    let numpy = input.len().is_multiple_of(2);
    let Ok(json) = Symbol::from_json(input, numpy).and_then(|symbol| symbol.to_json(numpy)) else { return };
    assert_eq!(Symbol::from_json(json.as_bytes(), numpy).unwrap().to_json(numpy).unwrap(), json);
});
