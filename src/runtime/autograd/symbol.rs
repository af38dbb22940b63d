//! A recorded computation as a symbol.

use std::sync::{Arc, LazyLock};

use mxide_graph::prelude::*;
use mxide_graph::{Registry, Symbol};
use rustc_hash::FxHashMap;

use super::block::BlockEnd;
use super::{Operation, Origin, Record, history_through, live_origin};
use crate::NDArray;
use crate::compiled::Training;

/// Where a backward pass began.
pub(super) struct Start {
    pub head: Origin,
    /// `None` unless the head's gradient was itself recorded.
    pub gradient: Option<Origin>,
}

/// The last step of a recorded gradient, which passes its first input on. The second is the variable: a gradient that
/// is constant must still lead back to it, since its next derivative is then zero.
pub(super) struct RecordedGradient(Arc<[Start]>);

impl RecordedGradient {
    pub fn new(starts: &Arc<[Start]>) -> Self {
        Self(starts.clone())
    }
}

static FIRST: LazyLock<Program> = LazyLock::new(|| Program::new(|[gradient, _]| gradient));

impl GivenOutputs for RecordedGradient {}

impl Operator for RecordedGradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&FIRST)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        mxide_graph::sparse::if_zero_stays(&FIRST, inputs)
    }
}

/// What a node of the symbol reads. The steps of a backward pass have no names, so a gradient reads what it is of.
fn sources(operation: &Operation) -> Vec<&Origin> {
    let inputs = operation.inputs.iter().map(|input| &input.1);
    match operation.op.downcast::<RecordedGradient>() {
        Some(RecordedGradient(starts)) => {
            let starts = starts.iter().flat_map(|start| [Some(&start.head), start.gradient.as_ref()]).flatten();
            inputs.skip(1).chain(starts).collect()
        }
        None => inputs.collect(),
    }
}

/// The symbol of each record so far. Variables are named as in MXNet, where programs tell them apart by their prefix.
#[derive(Default)]
struct Symbols {
    by_record: FxHashMap<*const Record, Symbol>,
    variable_count: usize,
}

impl Symbols {
    fn of(&self, origin: &Origin) -> Result<Symbol> {
        let symbol = &self.by_record[&Arc::as_ptr(&origin.record)];
        symbol.output(origin.index.min(symbol.output_count() - 1))
    }

    fn variable(&mut self, prefix: &str) -> Symbol {
        self.variable_count += 1;
        Symbol::variable(&format!("{prefix}{}", self.variable_count - 1))
    }

    fn node(&mut self, operation: &Operation, name: &str) -> Result<Symbol> {
        if let Some(RecordedGradient(starts)) = operation.op.downcast() {
            return self.gradient(starts, &operation.inputs[1].1, name);
        }
        let inputs: Vec<_> = operation.inputs.iter().map(|input| self.of(&input.1)).collect::<Result<_>>()?;
        if operation.op.downcast::<BlockEnd>().is_some() {
            return Ok(Symbol::group(&inputs[..operation.outputs.len()]));
        }
        if let Some(plan) = operation.op.downcast::<Training>() {
            return (plan.provenance)(name, &inputs);
        }
        ensure!(operation.op.source().is_some(), "the computation has a custom operator, which no symbol holds");
        Ok(Symbol::applying(&operation.op, name, &inputs))
    }

    /// The gradient of the sum of the heads, each weighted by its own gradient.
    fn gradient(&mut self, starts: &[Start], variable: &Origin, name: &str) -> Result<Symbol> {
        let is_leaf = matches!(*variable.record, Record::Variable { .. });
        ensure!(is_leaf, "the computation has a gradient by an intermediate result, which no symbol holds");
        // The gradient must not pass through a weight, so a variable stands in for it until the gradient is taken.
        let stand_ins: Vec<_> = (0..starts.len()).map(|index| format!("{name}_weight{index}")).collect();
        let product = (Registry::global().vocabulary.product)()?;
        let mut terms = Vec::new();
        let mut weights = Vec::new();
        for (start, stand_in) in starts.iter().zip(&stand_ins) {
            let factors = [self.of(&start.head)?, Symbol::variable(stand_in)];
            terms.push(Symbol::applying(&product, &format!("{stand_in}_product"), &factors));
            let weight = match &start.gradient {
                Some(gradient) => self.of(gradient)?,
                None => self.variable("_head_grad_"),
            };
            weights.push((stand_in.as_str(), weight));
        }
        let wrt = self.of(variable)?.output_names();
        let mut gradient = Symbol::group(&terms).gradient(name, &[&wrt[0]])?;
        gradient.compose("", &[], &weights)?;
        Ok(gradient)
    }
}

/// The recorded computation of an array, as a symbol with a variable for each array that went in.
pub fn symbol_of(array: &NDArray) -> Result<Symbol> {
    let origin = live_origin(array).ok_or_else(|| error!("the array is not part of a recorded computation"))?;
    let mut symbols = Symbols::default();
    for (index, (record, operation)) in history_through([&origin].into_iter(), sources).into_iter().enumerate() {
        let symbol = match (operation, &*record) {
            (Some(operation), _) => symbols.node(&operation, &format!("node_{index}"))?,
            (None, Record::Variable { .. }) => symbols.variable("var"),
            (None, _) => symbols.variable("null"),
        };
        symbols.by_record.insert(Arc::as_ptr(&record), symbol);
    }
    symbols.of(&origin)
}
