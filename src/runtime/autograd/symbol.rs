use std::sync::Arc;

use mxide_graph::{Attrs, Op, Registry, Symbol};
use mxide_tensor::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::{Origin, history, live_origin};
use crate::NDArray;
use crate::compiled::Training;

/// The recorded computation of an array, as a symbol with a variable for each array that went in.
pub fn symbol_of(array: &NDArray) -> Result<Symbol> {
    let origin = live_origin(array).ok_or_else(|| error!("the array is not part of a recorded computation"))?;
    let (mut symbols, mut variables) = (FxHashMap::<_, Symbol>::default(), 0..);
    let output = |symbols: &FxHashMap<_, Symbol>, origin: &Origin| {
        let symbol = &symbols[&Arc::as_ptr(&origin.record)];
        symbol.output(origin.index.min(symbol.output_count() - 1))
    };
    for (index, (record, operation)) in history([&origin].into_iter()).into_iter().enumerate() {
        let symbol = match operation {
            Some(operation) => {
                let inputs: Vec<_> =
                    operation.inputs.iter().map(|input| output(&symbols, &input.1)).collect::<Result<_>>()?;
                node(&operation.op, &format!("node_{index}"), &inputs)?
            }
            None => Symbol::variable(&format!("var{}", variables.next().unwrap_or_default())),
        };
        symbols.insert(Arc::as_ptr(&record), symbol);
    }
    output(&symbols, &origin)
}

fn node(op: &Op, name: &str, inputs: &[Symbol]) -> Result<Symbol> {
    match op.downcast::<Training>().and_then(|plan| plan.provenance.as_ref()) {
        Some((symbol, true)) => {
            let mut nodes = symbol.deep_copy()?;
            nodes.compose("", inputs, &[]).map(|()| nodes)
        }
        Some((symbol, false)) => {
            let call = Op::with_subgraphs(Registry::global().find("_CachedOp")?, Attrs::new(), vec![symbol.clone()])?;
            Ok(Symbol::applying(&call, name, inputs))
        }
        None => {
            ensure!(
                op.source().is_some(),
                "the computation has a custom operator or a gradient, which no symbol can hold"
            );
            Ok(Symbol::applying(op, name, inputs))
        }
    }
}
