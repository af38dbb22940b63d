use std::sync::Arc;

use mxide_graph::Symbol;
use mxide_tensor::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::{Origin, history, live_origin};
use crate::{NDArray, Plan, compiled::Training};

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
                let is_plan =
                    operation.op.downcast::<Training>().is_some() || operation.op.downcast::<Plan>().is_some();
                ensure!(
                    !is_plan,
                    "the recorded computation calls a CachedOp, which has no form as one node of a symbol"
                );
                let inputs: Vec<_> =
                    operation.inputs.iter().map(|input| output(&symbols, &input.1)).collect::<Result<_>>()?;
                Symbol::applying(&operation.op, &format!("node_{index}"), &inputs)
            }
            None => Symbol::variable(&format!("var{}", variables.next().unwrap_or_default())),
        };
        symbols.insert(Arc::as_ptr(&record), symbol);
    }
    output(&symbols, &origin)
}
