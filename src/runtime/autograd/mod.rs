//! Records imperative calls, and differentiates them with the pass that executors use.

mod backward;
mod block;
mod evaluate;
mod images;
mod kept;
mod replay;
mod symbol;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub use backward::backward;
pub(crate) use backward::backward_into;
pub(crate) use block::end_block;
use kept::Kept;
pub(crate) use kept::preserve;
use mxide_graph::Op;
use mxide_tensor::{Format, Result, ensure, lock};
use rustc_hash::FxHashSet;
pub use symbol::symbol_of;

use crate::{NDArray, Request};

/// Which output of which record an array is.
#[derive(Clone)]
pub(crate) struct Origin {
    record: Arc<Record>,
    index: usize,
    /// Whether a write takes the array out of the graph, instead of being refused. A record that reads it ends that.
    yields_to_writes: bool,
}

impl Origin {
    fn new(record: Arc<Record>, index: usize) -> Self {
        Self { record, index, yields_to_writes: false }
    }

    fn key(&self) -> (*const Record, usize) {
        (Arc::as_ptr(&self.record), self.index)
    }
}

#[derive(Clone)]
struct Operation {
    op: Op,
    inputs: Vec<(Kept, Origin)>,
    outputs: Vec<Kept>,
}

enum Record {
    /// An array with a gradient attached. Without a request it has only the array for one, until a backward pass.
    Variable { gradient: NDArray, request: Option<Request>, is_fresh: AtomicBool, is_held: AtomicBool },
    /// Any other array that was read. It must not be overwritten until a backward pass has released it.
    Constant { is_held: AtomicBool },
    /// A backward pass takes the operation away, unless it retains the graph.
    Operation { operation: Mutex<Option<Operation>>, needs_gradient: bool },
}

impl Record {
    fn operation(&self) -> Option<Operation> {
        if let Self::Operation { operation, .. } = self { lock(operation).clone() } else { None }
    }

    /// Returns the operation that it held, if any.
    fn release(&self) -> Option<Operation> {
        match self {
            Self::Variable { request: Some(_), .. } => None,
            Self::Variable { is_held, .. } | Self::Constant { is_held } => {
                is_held.store(false, Relaxed);
                None
            }
            Self::Operation { operation, .. } => lock(operation).take(),
        }
    }

    fn is_live(&self) -> bool {
        match self {
            Self::Variable { is_held, .. } | Self::Constant { is_held } => is_held.load(Relaxed),
            Self::Operation { operation, .. } => lock(operation).is_some(),
        }
    }

    fn needs_gradient(&self) -> bool {
        matches!(self, Self::Variable { request: Some(_), .. } | Self::Operation { needs_gradient: true, .. })
    }
}

impl Drop for Record {
    /// Without recursion, which a long history would overflow the stack with.
    fn drop(&mut self) {
        let mut orphans = self.release().map(|operation| operation.inputs).unwrap_or_default();
        while let Some((_, origin)) = orphans.pop() {
            let operation = Arc::into_inner(origin.record).and_then(|record| record.release());
            orphans.extend(operation.into_iter().flat_map(|operation| operation.inputs));
        }
    }
}

fn live_origin(array: &NDArray) -> Option<Origin> {
    array.origin().filter(|origin| origin.record.is_live())
}

/// Whether a recorded path leads from a variable to this array.
pub fn needs_gradient(array: &NDArray) -> bool {
    live_origin(array).is_some_and(|origin| origin.record.needs_gradient())
}

/// Makes an array a variable, whose gradient backward passes put in `gradient`.
pub fn attach_gradient(variable: &NDArray, gradient: NDArray, request: Option<Request>) {
    let record = Record::Variable { gradient, request, is_fresh: false.into(), is_held: true.into() };
    variable.set_origin(Origin::new(record.into(), 0));
}

pub fn gradient_of(variable: &NDArray) -> Option<NDArray> {
    if let Record::Variable { gradient, .. } = &*live_origin(variable)?.record { Some(gradient.clone()) } else { None }
}

/// The format of the gradient that is attached to an array; dense if there is none.
pub fn gradient_format(variable: &NDArray) -> Format {
    gradient_of(variable).and_then(|gradient| gradient.try_array()).map_or(Format::Dense, |array| array.format())
}

/// Whether a backward pass has written the gradient since [`set_gradient_fresh`] last said no.
pub fn is_gradient_fresh(variable: &NDArray) -> bool {
    variable
        .origin()
        .is_some_and(|origin| matches!(&*origin.record, Record::Variable { is_fresh, .. } if is_fresh.load(Relaxed)))
}

pub fn set_gradient_fresh(variable: &NDArray, value: bool) -> Result<()> {
    match variable.origin().as_ref().map(|origin| &*origin.record) {
        Some(Record::Variable { is_fresh, .. }) => is_fresh.store(value, Relaxed),
        _ => mxide_tensor::bail!("the array has no gradient attached"),
    }
    Ok(())
}

/// Whether a call on these inputs is recorded. As in MXNet, that takes one input in the computational graph.
pub(crate) fn is_any_in_graph(inputs: &[&NDArray]) -> bool {
    inputs.iter().any(|input| live_origin(input).is_some())
}

/// An array's place in the computational graph. One that has none joins it as a constant.
pub(crate) fn join_graph(array: &NDArray) -> Origin {
    let origin = match live_origin(array) {
        Some(origin) if !origin.yields_to_writes => return origin,
        Some(origin) => Origin::new(origin.record, origin.index),
        None => Origin::new(Record::Constant { is_held: true.into() }.into(), 0),
    };
    array.set_origin(origin.clone());
    origin
}

/// For an input that a small block passes on. MXNet detaches it, so programs may write to it, but loses its gradient.
pub(crate) fn allow_write(array: &NDArray) {
    if let Some(origin) = live_origin(array) {
        array.set_origin(Origin { yields_to_writes: true, ..origin });
    }
}

/// Refuses outputs whose present values a backward pass may need.
pub fn check_assignable(inputs: &[&NDArray], outputs: &[&NDArray]) -> Result<()> {
    let yields = |output: &&&NDArray| output.origin().is_some_and(|origin| origin.yields_to_writes);
    outputs.iter().filter(yields).for_each(|output| output.leave_graph());
    let is_read_by_record = |output| inputs.iter().any(|&input| std::ptr::eq(input, output)) && is_any_in_graph(inputs);
    let is_needed = |&output: &&NDArray| live_origin(output).is_some() || is_read_by_record(output);
    // Programs match the first sentence.
    ensure!(
        !outputs.iter().any(is_needed),
        "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording with autograd. \
         The array is in a computational graph, and its gradient would be wrong"
    );
    Ok(())
}

/// Notes that `op` computed `outputs`, hidden ones too, from `inputs`, if any of those is in the computational graph.
pub fn record(op: &Op, inputs: &[&NDArray], outputs: &[&NDArray]) -> Result<()> {
    if !is_any_in_graph(inputs) {
        return Ok(());
    }
    let input = |input: &&NDArray| Ok((Kept::Whole(input.array()?), join_graph(input)));
    let inputs: Vec<_> = inputs.iter().map(input).collect::<Result<_>>()?;
    let needs_gradient = inputs.iter().any(|(_, origin)| origin.record.needs_gradient());
    let mut operation = Operation {
        op: op.clone(),
        inputs,
        outputs: outputs.iter().map(|output| output.array().map(Kept::Whole)).collect::<Result<_>>()?,
    };
    operation.drop_unread_arrays();
    let record = Arc::new(Record::Operation { operation: Some(operation).into(), needs_gradient });
    outputs.iter().enumerate().for_each(|(index, output)| output.set_origin(Origin::new(record.clone(), index)));
    Ok(())
}

/// The records that some origins depend on, inputs first, each with its operation if it has one.
fn history<'a>(origins: impl DoubleEndedIterator<Item = &'a Origin>) -> Vec<(Arc<Record>, Option<Operation>)> {
    history_through(origins, |operation| operation.inputs.iter().map(|input| &input.1).collect())
}

/// As [`history`], where `sources` says what an operation depends on.
fn history_through<'a>(
    origins: impl DoubleEndedIterator<Item = &'a Origin>,
    sources: impl Fn(&Operation) -> Vec<&Origin>,
) -> Vec<(Arc<Record>, Option<Operation>)> {
    let (mut ordered, mut seen) = (Vec::new(), FxHashSet::default());
    let mut stack: Vec<_> = origins.rev().map(|origin| (origin.record.clone(), None)).collect();
    while let Some((record, visited)) = stack.pop() {
        if let Some(operation) = visited {
            ordered.push((record, operation));
        } else if seen.insert(Arc::as_ptr(&record)) {
            let operation = record.operation();
            let inputs: Vec<_> =
                operation.iter().flat_map(&sources).map(|source| (source.record.clone(), None)).collect();
            stack.push((record, Some(operation)));
            stack.extend(inputs.into_iter().rev());
        }
    }
    ordered
}
